//! The order in which cells run when their images are removed as the run goes.
//!
//! A layer is downloaded again if every image that has it has gone. Layers are not known before a pull, so names stand
//! in for them: images tend to be stacked from a distribution, then CUDA, then the rest.

use std::collections::HashMap;

use regex::regex;

use super::ahead::Queued;
use crate::engine::image::{Reference, Source};
use crate::model::cell::Cell;
use crate::model::library::Library;

/// Puts each image's cells together, and like images next to each other. Otherwise the matrix's order stands.
pub fn by_shared_layers(queue: &mut [Queued<'_>]) {
    let mut ranks = HashMap::new();
    let mut places = HashMap::new();
    let key = |cell: &Cell| Source::of(&cell.base).map(Source::key);
    for (_, cell) in queue.iter() {
        places.entry(key(cell)).or_insert_with(|| {
            let sort_keys = sort_keys(cell);
            let rank = |depth| {
                let next = ranks.len();
                *ranks.entry(sort_keys[..=depth].to_vec()).or_insert(next)
            };
            (0..sort_keys.len()).map(rank).collect::<Vec<_>>()
        });
    }
    queue.sort_by_cached_key(|(_, cell)| &places[&key(cell)]);
}

/// The distribution, CUDA, repository, base images and image: from the most widely shared to the least.
fn sort_keys(cell: &Cell) -> [String; 5] {
    let images = match Source::of(&cell.base) {
        Some(Source::Registry(reference)) => vec![reference.to_owned()],
        other => other.map(Source::bases).unwrap_or_default(),
    };
    let names = images.join(" ");
    let distribution = regex!(r"(ubuntu|debian|rockylinux|almalinux|centos|ubi|amzn)\d[\d.]*").find(&names);
    let cuda = cell.declared.iter().find(|it| it.subject == Library::Cuda.into());
    [
        distribution.map_or("", |it| it.as_str()).to_owned(),
        cuda.map(|it| it.requirement.to_string()).unwrap_or_default(),
        images.iter().map(|name| Reference::parse(name).repository()).collect(),
        names,
        Source::of(&cell.base).map(Source::key).unwrap_or_default(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cell::Base;
    use crate::model::component::Declaration;

    #[test]
    fn cells_are_grouped_by_distribution_then_cuda_then_image() {
        let cell = |(image, cuda): (&str, &str)| Cell {
            declared: Declaration::parse(Library::Cuda.into(), cuda).unwrap().into_iter().collect(),
            ..Cell::new(image.to_owned(), Base::Image(image.to_owned()))
        };
        let cells = [
            ("ml:a-ubuntu24.04", "12.8"),
            ("ml:b-rockylinux8", "12.8"),
            ("ml:c-ubuntu24.04", "12.6"),
            ("ml:d-ubuntu24.04", "12.8"),
            ("docker.io/library/ml:a-ubuntu24.04", "13.0"),
        ]
        .map(cell);
        let mut queue: Vec<_> = cells.iter().enumerate().collect();
        by_shared_layers(&mut queue);
        assert_eq!(queue.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0, 4, 3, 2, 1]);
    }
}
