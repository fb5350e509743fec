//! Lets the cells on one GPU take turns at the checks that time kernels, which run many times slower side by side.

use std::convert::Infallible;
use std::future::pending;

use tokio::sync::{Mutex, Notify, watch};

use crate::model::check_id::CheckId;

/// Holds `turn` for each check that `wanted` names, and wakes `go_ahead` when it has it. Dropping this lets go.
pub async fn serve(turn: &Mutex<()>, mut wanted: watch::Receiver<Option<CheckId>>, go_ahead: &Notify) -> Infallible {
    loop {
        let is_wanted = wanted.borrow_and_update().is_some();
        let hold = async {
            let _held = turn.lock().await;
            go_ahead.notify_one();
            pending().await
        };
        tokio::select! {
            never = hold, if is_wanted => return never,
            changed = wanted.changed() => if changed.is_err() {
                return pending().await;
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;

    use futures_util::FutureExt;

    use super::*;

    struct Asker<'a> {
        wanted: watch::Sender<Option<CheckId>>,
        go_ahead: &'a Notify,
        serving: Pin<Box<dyn Future<Output = Infallible> + 'a>>,
    }

    impl<'a> Asker<'a> {
        fn new(turn: &'a Mutex<()>, go_ahead: &'a Notify) -> Self {
            let (wanted, heard) = watch::channel(None);
            Self { wanted, go_ahead, serving: Box::pin(serve(turn, heard, go_ahead)) }
        }

        fn gets(&mut self, id: Option<&str>) -> bool {
            self.wanted.send_replace(id.map(CheckId::new));
            self.may_go()
        }

        fn may_go(&mut self) -> bool {
            (&mut self.serving).now_or_never();
            self.go_ahead.notified().now_or_never().is_some()
        }
    }

    #[test]
    fn a_cell_that_asks_again_goes_behind_those_that_wait() {
        let (turn, wakers) = (Mutex::new(()), [(); 2].map(|()| Notify::new()));
        let [mut first, mut second] = wakers.each_ref().map(|it| Asker::new(&turn, it));
        assert!(first.gets(Some("a/1")) && !second.gets(Some("a/1")));
        assert!(!first.gets(Some("a/2")) && second.may_go());
        assert!(!second.gets(None) && first.may_go());
    }

    #[test]
    fn a_cell_that_is_lost_or_gives_up_holds_nobody_back() {
        let (turn, wakers) = (Mutex::new(()), [(); 3].map(|()| Notify::new()));
        let [mut lost, mut impatient, mut last] = wakers.each_ref().map(|it| Asker::new(&turn, it));
        assert!(lost.gets(Some("a/1")) && !impatient.gets(Some("a/1")) && !last.gets(Some("a/1")));
        assert!(!impatient.gets(None) && !last.may_go());
        drop(lost);
        assert!(last.may_go());
    }
}
