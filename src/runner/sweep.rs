//! Removes the containers that killed runs left, beside this run's cells.

use std::pin::pin;
use std::time::Duration;

use super::Runner;

/// How long it may go on after the last cell. The next run removes the rest.
const GRACE: Duration = Duration::from_secs(10);

impl Runner<'_> {
    /// Its errors do not affect this run.
    pub(super) async fn sweep(&self) {
        let sweeping = async {
            if let Some(cell) = self.cells.first()
                && let Ok(engine) = self.engine_for(cell).await
            {
                let _ = engine.remove_leftovers().await;
            }
        };
        let overdue = async {
            self.stop.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        futures_util::future::select(pin!(sweeping), pin!(overdue)).await;
    }
}
