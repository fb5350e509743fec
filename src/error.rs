//! Errors keep the error that caused them as their `source`, and one function prints the whole chain.

use std::error::Error;
use std::sync::Arc;

/// Any error, in a form that several cells can share.
pub type Cause = Arc<dyn Error + Send + Sync>;
type Boxed = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Context(String, #[source] Boxed);

/// Takes an error, or a message.
pub fn cause(error: impl Into<Boxed>) -> Cause {
    error.into().into()
}

/// An error that says `message`, and has `source` as its cause.
pub fn context(message: impl Into<String>, source: impl Into<Boxed>) -> Cause {
    Arc::new(Context(message.into(), source.into()))
}

/// The error and each of its causes, as in `cannot read a.txt: permission denied`.
pub fn chain(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {}", chain(source)))
}
