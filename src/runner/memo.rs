//! Caches answers that take a process or a container to find, so that a run finds each only once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

pub struct Memo<T>(RefCell<HashMap<String, Rc<OnceCell<T>>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone> Memo<T> {
    /// An error is not kept: the next cell asks afresh.
    pub async fn get<E>(&self, question: String, ask: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let answer = Rc::clone(self.0.borrow_mut().entry(question).or_default());
        answer.get_or_try_init(|| ask).await.cloned()
    }
}
