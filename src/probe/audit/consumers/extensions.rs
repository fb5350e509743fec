//! The compiled extensions of Python packages other than the frameworks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Consumer, frameworks};
use crate::model::framework::Framework;
use crate::model::protocol::Severity;
use crate::probe::audit::installed::{Installed, is_shared_object};
use crate::probe::audit::library;
use crate::probe::audit::process::Process;
use crate::probe::audit::read;
use crate::probe::audit::read::elf::{Elf, Unusable};

const MAX_DEPTH: usize = 5;
/// Bounds the walk through one package, which may hold a data set.
const MAX_ENTRIES: usize = 20_000;
const SKIPPED_DIRS: [&str; 4] = ["__pycache__", "include", "tests", "node_modules"];

struct Package {
    /// Its folder, or its one file.
    root: PathBuf,
    files: Vec<PathBuf>,
}

/// The packages under `imports` come first.
pub fn find<'a>(
    imports: &[String],
    python: &Process<'a>,
    torch: Option<&Process<'a>>,
    installed: &Installed,
) -> Vec<Consumer<'a>> {
    let packages = packages(imports, installed);
    // A package may load a library of its own, or of another package, by its path before the extension that needs it.
    let recorded = installed.wheels.iter().flat_map(|wheel| wheel.libraries.keys());
    let libraries = recorded.chain(packages.values().flat_map(|package| &package.files));
    let libraries = libraries.filter(|path| read::file_name(path).starts_with("lib"));
    let dirs: BTreeSet<_> = libraries.filter_map(|path| path.parent()).collect();

    let mut found = Vec::new();
    for (name, package) in &packages {
        let imports: Vec<_> = imports.iter().filter(|module| top_level(module) == name).collect();
        let files = package.files.iter().filter_map(|path| Some((path, python.system.files.elf(path).ok()?)));
        let base = torch.filter(|_| files.clone().any(|(_, elf)| needs_torch(&elf))).unwrap_or(python);
        let mut consumer = Consumer::new(name, if imports.is_empty() { Severity::Warn } else { Severity::Fail }, base);
        consumer.process.known_dirs.extend(dirs.iter().map(|dir| dir.to_path_buf()));
        package.load(&mut consumer, &imports);
        if !consumer.process.used.is_empty() || consumer.process.missing.len() > base.missing.len() {
            consumer.open_later_names(installed);
            found.push(consumer);
        }
    }
    found.sort_by_key(|consumer| std::cmp::Reverse(consumer.severity));
    found
}

impl Package {
    fn load(&self, consumer: &mut Consumer, imports: &[&String]) {
        let files = &consumer.process.system.files;
        let is_cuda = |path: &&PathBuf| match files.elf(path) {
            Ok(elf) => is_cuda_extension(&elf),
            // A damaged file counts only if the package is under `imports`. A `lib*.so` may be a linker script.
            Err(why) => why != Unusable::Ignored && !imports.is_empty() && !read::file_name(path).starts_with("lib"),
        };
        let cuda_files: Vec<_> = self.files.iter().filter(is_cuda).collect();
        let reached = self.reached(&cuda_files, imports);
        for path in &reached {
            let opened = consumer.process.open_file(path, consumer.severity);
            consumer.kernels.extend(opened.map(|index| vec![consumer.process.objects[index].elf.clone()]));
        }
        // The rest may be variants for other CUDA releases, GPUs or back ends. One that cannot load is ignored.
        let mut variants = Vec::new();
        for path in cuda_files.iter().filter(|path| !reached.contains(path)) {
            let mut trial = consumer.process.clone();
            let opened = trial.open_file(path, Severity::Warn);
            if let Some(index) = opened.filter(|_| trial.missing.len() == consumer.process.missing.len()) {
                variants.push(trial.objects[index].elf.clone());
                consumer.process = trial;
            }
        }
        if consumer.kernels.iter().flatten().all(|elf| elf.gpu_code().is_empty()) {
            consumer.kernels.push(variants);
        }
    }

    /// The files that the package is sure to load, going by names, since its Python is not run.
    fn reached<'p>(&'p self, cuda_files: &[&PathBuf], imports: &[&String]) -> Vec<&'p PathBuf> {
        let init = if cuda_files.is_empty() { String::new() } else { read::text(&self.root.join("__init__.py")) };
        let is_reached = |path: &&PathBuf| {
            let name = stem(path);
            let is_named = imports.iter().any(|module| module.rsplit('.').next() == Some(name));
            let is_main = || {
                let mut words = init.split(|c: char| !c.is_alphanumeric() && c != '_');
                cuda_files.len() == 1
                    || name == "_C"
                    || !path.starts_with(&self.root)
                    || (path.parent() == Some(&self.root) && words.any(|word| word == name))
            };
            // Of builds for several Pythons or back ends under one name, one is chosen at run time.
            (is_named || (cuda_files.contains(path) && is_main()))
                && self.files.iter().filter(|other| stem(other) == name).count() == 1
        };
        self.files.iter().filter(is_reached).collect()
    }
}

fn top_level(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}

fn stem(path: &Path) -> &str {
    top_level(read::file_name(path))
}

fn needs_torch(elf: &Elf) -> bool {
    elf.needed.iter().any(|name| Framework::Torch.spec().linked_by_extensions.iter().any(|it| name.starts_with(it)))
}

/// A bundled copy of one of NVIDIA's libraries is not an extension; it counts once an extension needs it.
fn is_cuda_extension(elf: &Elf) -> bool {
    let links_cuda = elf.needed.iter().any(|name| library::is_nvidias(name));
    !library::is_nvidias(elf.name()) && (elf.has_fatbin() || links_cuda || needs_torch(elf))
}

/// The packages that hold shared objects, by the name that imports them.
fn packages(imports: &[String], installed: &Installed) -> BTreeMap<String, Package> {
    let (mut packages, of_frameworks) = (BTreeMap::new(), frameworks::own(installed));
    let is_imported = |name: &str| imports.iter().any(|module| top_level(module) == name);
    // The standard library is on the import path too.
    let sites = installed.sites.iter().filter(|site| !site.join("os.py").exists() && !site.ends_with("lib-dynload"));
    for root in sites.flat_map(|site| read::entries(site)) {
        let name = stem(&root).to_owned();
        let mut files = Vec::new();
        if is_shared_object(read::file_name(&root)) {
            files.push(root.clone());
        } else if name != "nvidia" && (root.join("__init__.py").is_file() || (is_imported(&name) && root.is_dir())) {
            if !of_frameworks.contains(&root) {
                walk(&root, MAX_DEPTH, &mut { MAX_ENTRIES }, &mut files);
            }
        } else {
            continue;
        }
        packages.entry(name).or_insert(Package { root, files });
    }

    // A top-level module belongs to the package in the same wheel, as `flash_attn_2_cuda` does to `flash_attn`.
    for wheel in &installed.wheels {
        let of_wheel = |package: &Package| wheel.top_level.contains(&package.root);
        let folders = packages.iter().filter(|(_, package)| of_wheel(package) && package.root.is_dir());
        let Some(main) = folders.map(|(name, _)| name.clone()).min_by_key(|name| !is_imported(name)) else { continue };
        let loose = packages.extract_if(.., |name, it| of_wheel(it) && !it.root.is_dir() && !is_imported(name));
        let loose: Vec<_> = loose.flat_map(|(_, package)| package.files).collect();
        packages.entry(main).and_modify(|package| package.files.extend(loose));
    }
    packages.retain(|_, package| !package.files.is_empty());
    packages
}

/// Links to folders are not followed, so a loop of them does no harm.
fn walk(dir: &Path, depth: usize, budget: &mut usize, found: &mut Vec<PathBuf>) {
    let mut entries: Vec<_> = dir.read_dir().into_iter().flatten().flatten().take(*budget).collect();
    *budget -= entries.len();
    entries.sort_by_cached_key(|entry| entry.file_name());
    for entry in entries {
        let path = entry.path();
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(Some(path).filter(|path| is_shared_object(read::file_name(path))));
        } else if depth > 1 && !SKIPPED_DIRS.contains(&read::file_name(&path)) {
            walk(&path, depth - 1, budget, found);
        }
    }
}
