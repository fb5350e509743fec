//! Which of a job's worker processes may run a check.

/// A job has one lead worker and may have helpers. Helpers take the checks with the greatest value first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    LeadOnly,
    AnyWorker,
    /// The check is slow enough to delay the whole cell, so a helper should start it at once.
    HelperFirst,
}
