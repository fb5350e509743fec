//! BuildKit's cache, which holds on to the layers of an image that has been removed.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::stream::empty;
use hyper::Method;
use serde_json::{Value, json};

use crate::engine::docker::{Docker, Product};
use crate::engine::image::FetchError;

const WAITS: u32 = 10;
const WAIT: Duration = Duration::from_millis(300);

/// Skips an empty id: the engine matches ids by pattern, so it would match every record.
fn id_of(record: &Value) -> Option<&str> {
    record["ID"].as_str().filter(|id| !id.is_empty())
}

impl Docker {
    /// The id of every record. Podman has none.
    pub async fn build_cache(&self) -> Result<HashSet<String>, FetchError> {
        Ok(self.cache_records(&HashSet::new()).await?.iter().filter_map(id_of).map(str::to_owned).collect())
    }

    /// Removes the records that are not in `kept` and that no image or build uses. Later builds can draw on the rest.
    pub async fn trim_build_cache(&self, kept: &HashSet<String>) -> Result<(), FetchError> {
        let mut records = self.cache_records(kept).await?;
        records.retain(|it| it["Type"] != "exec.cachemount" && it["Shared"] != true);
        self.remove_records(records).await
    }

    /// Removes the records that are not in `kept` and that no build uses. Images keep their own layers.
    pub async fn clear_build_cache(&self, kept: &HashSet<String>) -> Result<(), FetchError> {
        // A build that was cancelled takes a moment to let go of its records.
        for _ in 0..WAITS {
            if self.cache_records(kept).await?.iter().all(|it| it["InUse"] != true) {
                break;
            }
            tokio::time::sleep(WAIT).await;
        }
        self.remove_records(self.cache_records(kept).await?).await
    }

    async fn remove_records(&self, mut records: Vec<Value>) -> Result<(), FetchError> {
        // A record can go only after those that were built on it.
        records.sort_by_key(|it| std::cmp::Reverse(it["CreatedAt"].as_str().map(str::to_owned)));
        let mut ids: Vec<_> = records.iter().filter_map(id_of).collect();
        loop {
            let mut left = Vec::new();
            for &id in &ids {
                let filters = json!({"id": {id: true}}).to_string();
                let answer =
                    self.cache_request(Method::POST, "/build/prune", &[("filters", &filters), ("all", "1")]).await?;
                left.extend(answer["CachesDeleted"].as_array().is_none_or(Vec::is_empty).then_some(id));
            }
            if left.len() == ids.len() {
                return Ok(());
            }
            ids = left;
        }
    }

    async fn cache_records(&self, except: &HashSet<String>) -> Result<Vec<Value>, FetchError> {
        if self.product == Product::Podman {
            return Ok(Vec::new());
        }
        let usage = self.cache_request(Method::GET, "/system/df", &[("type", "build-cache"), ("verbose", "1")]).await?;
        // API 1.52 moved the list.
        let lists = [&usage["BuildCacheUsage"]["Items"], &usage["BuildCache"]];
        let records = lists.into_iter().find_map(Value::as_array).into_iter().flatten();
        Ok(records.filter(|it| id_of(it).is_some_and(|id| !except.contains(id))).cloned().collect())
    }

    async fn cache_request(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<Value, FetchError> {
        tracing::debug!(path, "asking about the build cache");
        let timeout = self.api.timeout();
        let asking = async { Ok(self.request(method, path, query, empty()).await?.next().await?.unwrap_or_default()) };
        tokio::time::timeout(timeout, self.unless_lost(asking)).await.or(Err(FetchError::Stalled(timeout)))??
    }
}
