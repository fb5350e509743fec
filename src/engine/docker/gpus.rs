//! Asks the engine for GPUs in whichever way it has.
//!
//! An engine does not say whether it can do what `docker run --gpus` asks, and before 28.3 not which CDI devices it
//! has. So the ways are tried one after another, until one is not refused.

use bollard::models::{DeviceRequest, SystemInfo};
use tokio_util::sync::CancellationToken;

use super::Docker;
use super::gpu_setup::GpuSetup;
use crate::engine::gpu::GpuRequest;
use crate::engine::{Ended, EngineError, Launch, Sink};
use crate::model::results::Injection;
use crate::model::version::Version;

const CDI_PREFIX: &str = "nvidia.com/gpu=";
/// How engines say that they have no such way, as against a way that is broken.
const REFUSALS: [&str; 3] = ["could not select device driver", "unresolvable CDI devices", "no known GPU vendor found"];
/// How the container toolkit fails where it is installed and NVIDIA's driver is not.
const NO_DRIVER: [&str; 3] = ["driver not loaded", "libnvidia-ml.so", "failed to stat CDI host device"];

/// Before this, Podman's Docker-compatible socket ignores a CDI request too.
const PODMAN_WITH_CDI: [u64; 1] = [5];

pub struct GpuOffer {
    /// The names after `CDI_PREFIX`.
    discovered: Vec<String>,
    ways: Vec<Injection>,
}

impl GpuOffer {
    pub fn from_info(info: &SystemInfo) -> Self {
        let ids = info.discovered_devices.iter().flatten().filter_map(|device| device.id.as_deref());
        let discovered: Vec<_> = ids.filter_map(|id| id.strip_prefix(CDI_PREFIX)).map(str::to_owned).collect();
        let ways = match (discovered.is_empty(), info.cdi_spec_dirs.as_ref().is_some_and(|dirs| !dirs.is_empty())) {
            (false, _) => vec![Injection::Cdi, Injection::Nvidia],
            (true, true) => vec![Injection::Nvidia, Injection::Cdi],
            (true, false) => vec![Injection::Nvidia],
        };
        Self { discovered, ways }
    }

    /// Podman drops a request that it does not know, and starts the container with no GPU. So it gets none of those.
    pub fn of_podman(release: &str) -> Self {
        let too_old = release.parse::<Version>().is_ok_and(|it| it.numbers() < &PODMAN_WITH_CDI[..]);
        Self { discovered: Vec::new(), ways: if too_old { Vec::new() } else { vec![Injection::Cdi] } }
    }

    /// Each GPU once: a CDI spec names it by index, by UUID, and as part of `all`. MIG slices (`0:1`) stand for theirs.
    pub fn listed(&self) -> Option<Vec<String>> {
        let forms: [fn(&str) -> bool; 3] =
            [|name| name.split(':').all(|part| part.parse::<u16>().is_ok()), |name| name != "all", |_| true];
        let named =
            |form: fn(&str) -> bool| self.discovered.iter().filter(|name| form(name)).cloned().collect::<Vec<_>>();
        forms.into_iter().map(named).find(|names| !names.is_empty())
    }
}

fn request(way: Injection, ids: &[String]) -> DeviceRequest {
    let prefix = if way == Injection::Cdi { CDI_PREFIX } else { "" };
    DeviceRequest {
        driver: Some(way.to_string()),
        device_ids: Some(ids.iter().map(|id| format!("{prefix}{id}")).collect()),
        capabilities: (way == Injection::Nvidia).then(|| vec![vec!["gpu".to_owned()]]),
        ..DeviceRequest::default()
    }
}

impl Docker {
    pub(super) async fn run_with_gpus(
        &self,
        launch: &Launch<'_>,
        sink: &mut Sink<'_>,
        stop: &CancellationToken,
    ) -> Result<Ended, EngineError> {
        let GpuRequest::These(ids) = launch.gpus else {
            let injection = (launch.gpus == GpuRequest::Inherit).then_some(Injection::Inherit);
            return Ok(Ended { exit_code: self.run_container(launch, None, sink, stop).await?, injection });
        };
        if self.offer.ways.is_empty() {
            return Err(EngineError::NoGpu(format!("the socket of {} ignores requests for one", self.info.name)));
        }
        let has_no_hardware = matches!(self.gpu_setup, GpuSetup::NoHardware);
        let is_refusal = |text: &str| {
            let says = |phrases: [&str; 3]| phrases.iter().any(|phrase| text.contains(phrase));
            says(REFUSALS) || (has_no_hardware && says(NO_DRIVER))
        };
        let mut refusals = Vec::new();
        for &way in &self.offer.ways {
            match self.run_container(launch, Some(request(way, ids)), sink, stop).await {
                Err(EngineError::Start(text)) if is_refusal(&text) => refusals.push(text),
                other => return other.map(|exit_code| Ended { exit_code, injection: Some(way) }),
            }
        }
        // An engine that lists GPUs and will not hand them out is broken, unless its machine has none.
        let error =
            if self.offer.discovered.is_empty() || has_no_hardware { EngineError::NoGpu } else { EngineError::Start };
        Err(error(refusals.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn offer(devices: &[&str]) -> GpuOffer {
        let devices: Vec<_> = devices.iter().map(|id| json!({"Source": "cdi", "ID": id})).collect();
        GpuOffer::from_info(
            &serde_json::from_value(json!({"CDISpecDirs": ["/etc/cdi"], "DiscoveredDevices": devices})).unwrap(),
        )
    }

    #[test]
    fn each_gpu_is_listed_once() {
        let all =
            ["nvidia.com/gpu=0", "nvidia.com/gpu=1", "nvidia.com/gpu=GPU-a", "nvidia.com/gpu=all", "amd.com/gpu=2"];
        assert_eq!(offer(&all).listed().unwrap(), ["0", "1"]);
        assert_eq!(offer(&all[2..]).listed().unwrap(), ["GPU-a"]);
        assert_eq!(offer(&all[4..]).listed(), None);
    }

    #[test]
    fn cdi_goes_first_only_where_it_has_a_gpu() {
        assert_eq!(offer(&["nvidia.com/gpu=0"]).ways, [Injection::Cdi, Injection::Nvidia]);
        assert_eq!(offer(&[]).ways, [Injection::Nvidia, Injection::Cdi]);
        assert_eq!(GpuOffer::from_info(&SystemInfo::default()).ways, [Injection::Nvidia]);
    }

    #[test]
    fn podman_is_asked_only_in_a_way_that_it_honours() {
        assert_eq!(GpuOffer::of_podman("4.9.3").ways, []);
        assert_eq!(GpuOffer::of_podman("5.4.0").ways, [Injection::Cdi]);
        assert_eq!(GpuOffer::of_podman("5.10.0-dev").ways, [Injection::Cdi]);
    }

    #[test]
    fn requests_have_the_form_that_the_docker_cli_sends() {
        let sent = |way| serde_json::to_value(request(way, &["1".to_owned()])).unwrap();
        assert_eq!(sent(Injection::Cdi), json!({"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=1"]}));
        assert_eq!(sent(Injection::Nvidia), json!({"Driver": "nvidia", "DeviceIDs": ["1"], "Capabilities": [["gpu"]]}));
    }
}
