//! An extension that was built for NumPy 1, under NumPy 2.

use super::Fault;
use crate::model::fault::FaultKind;
use crate::probe::audit::consumers::Consumer;
use crate::probe::audit::installed::Installed;
use crate::probe::audit::read::elf::Elf;

/// NumPy 2's headers try the new module and fall back on the old; NumPy 1's know only the old.
const OLD_MODULE: &str = "numpy.core._multiarray_umath";
const NEW_MODULE: &str = "numpy._core._multiarray_umath";

pub(super) fn fault(consumer: &Consumer, installed: &Installed) -> Option<Fault> {
    let numpy = &installed.wheel("numpy").filter(|it| it.distribution.version.major() >= 2)?.distribution.version;
    let object = consumer.objects().iter().find(|object| is_for_numpy_1(&object.elf))?;
    let message = format!("{} was built for NumPy 1, but NumPy is {numpy}", installed.describe(&object.elf));
    let fix = format!("`pip install 'numpy<2'`, or take a newer {}", consumer.name);
    Some(Fault::in_file(&object.elf, object.severity, FaultKind::NumpyAbi, message, Some(fix)))
}

fn is_for_numpy_1(elf: &Elf) -> bool {
    // The C API is reached through a capsule, so the strings of a file that uses none need not be searched.
    let takes_capsules = elf.symbols().is_some_and(|it| it.imports.iter().any(|it| it.name == "PyCapsule_GetPointer"));
    takes_capsules && elf.mentions(OLD_MODULE) && !elf.mentions(NEW_MODULE)
}
