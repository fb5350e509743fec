//! Which of a job's worker processes may run a check.

/// A job has one lead worker and may have helpers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    LeadOnly,
    /// It uses kernels that the lead has loaded by then, so a helper starts on other checks.
    LeadFirst,
    AnyWorker,
    /// The check is slow enough to delay the whole cell, so a helper should start it at once.
    HelperFirst,
}
