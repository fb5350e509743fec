//! The system that wheels are chosen for, in uv's words. Its architecture is this machine's.

use std::env::consts::ARCH;

use crate::model::version::Version;

/// The minor releases of glibc 2 that uv has a platform for.
const MANYLINUX: [u64; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];

#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub glibc: Version,
    pub python: Version,
}

impl Target {
    pub(super) fn uv_arguments(&self) -> [String; 2] {
        let glibc = MANYLINUX.iter().rfind(|minor| self.glibc.at_least(&[2, **minor])).unwrap_or(&MANYLINUX[0]);
        let python = Version::new(self.python.numbers());
        [format!("--python-platform={ARCH}-manylinux_2_{glibc}"), format!("--python-version={python}")]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glibc_is_rounded_down_to_a_platform_that_uv_knows() {
        for (glibc, platform) in [("2.17", "2_17"), ("2.27", "2_17"), ("2.35", "2_35"), ("2.99", "2_40")] {
            let target = Target { glibc: glibc.parse().unwrap(), python: Version::new(&[3, 12]) };
            assert_eq!(target.uv_arguments()[0], format!("--python-platform={ARCH}-manylinux_{platform}"));
        }
    }
}
