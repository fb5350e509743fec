//! Picks uv's wheel for this machine from the links of an index page or a folder.

use std::env::consts::ARCH;

use regex::regex;
use url::Url;

use super::OLDEST;
use crate::model::version::Version;

/// The release that gpuvet was tested with. An index that lacks it gives its newest.
const TESTED: [u64; 3] = [0, 13, 15];

/// The files that a page at `base` offers and has not yanked. Those on the same server get the page's credentials.
pub fn on_page(html: &str, base: &Url, asked: &Url) -> Vec<Url> {
    let anchor = regex!(r#"(?i)<a\s[^>]*?href\s*=\s*["']([^"']+)["'](?:"[^"]*"|[^>"])*>"#);
    let anchors = anchor.captures_iter(html).filter(|anchor| !anchor[0].contains("data-yanked"));
    let mut links: Vec<_> = anchors.filter_map(|anchor| base.join(&anchor[1].replace("&amp;", "&")).ok()).collect();
    // A remote page must not make gpuvet read a local file.
    links.retain(|link| link.scheme() != "file" || base.scheme() == "file");
    for link in links.iter_mut().filter(|link| link.origin() == asked.origin() && link.username().is_empty()) {
        let _ = link.set_username(asked.username());
        let _ = link.set_password(asked.password());
    }
    links
}

pub fn best(links: Vec<Url>) -> Option<(Version, Url)> {
    let fitting = links.into_iter().filter_map(|link| {
        let name = link.path_segments()?.next_back()?.strip_prefix("uv-")?.strip_suffix(".whl")?;
        let (version, platform) = name.split_once("-py3-none-")?;
        let is_release = version.chars().all(|c| c.is_ascii_digit() || c == '.');
        let version = version.parse::<Version>().ok().filter(|it| is_release && it.at_least(&OLDEST))?;
        // The musl build is static, so it runs whatever this machine's C library is.
        let (fits, is_static) = (platform.contains("linux") && platform.ends_with(ARCH), platform.contains("musl"));
        fits.then_some(((version.numbers() == TESTED, version, is_static), link))
    });
    fitting.max().map(|((_, version, _), link)| (version, link))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_release_for_this_machine_is_taken_unless_the_tested_one_is_there() {
        let base = Url::parse("https://me:pw@a.test/simple/uv/").unwrap();
        let link = |version: &str, more: &str| {
            format!(r#"<a href="https://a.test/uv-{version}-py3-none-musllinux_1_1_{ARCH}.whl" {more}>x</a>"#)
        };
        let mut page = [("0.9.0", ""), ("0.10.0", ""), ("0.11.0", r#"x=">=3" data-yanked"#), ("0.12.0a1", "")]
            .map(|(version, more)| link(version, more))
            .concat();
        page += &format!(r#"<a href="uv-0.12.0-py3-none-macosx_10_12_{ARCH}.whl">x</a>"#);
        let (version, url) = best(on_page(&page, &base, &base)).unwrap();
        assert_eq!((version.numbers(), url.password()), (&[0, 10, 0][..], Some("pw")));

        page += &(link(&Version::new(&TESTED).to_string(), "") + &link("99.0.0", ""));
        assert_eq!(best(on_page(&page, &base, &base)).unwrap().0.numbers(), TESTED);
        assert_eq!(best(on_page(&link("0.7.0", ""), &base, &base)), None);
    }

    #[test]
    fn credentials_do_not_follow_a_link_to_another_server() {
        let base = Url::parse("https://me:pw@a.test/simple/uv/").unwrap();
        let links = on_page("<a href='https://b.test/x.whl'>x</a><a href='file:///x.whl'>x</a>", &base, &base);
        assert_eq!(links, [Url::parse("https://b.test/x.whl").unwrap()]);
    }
}
