//! An instance as a pod, and a pod as an instance.

use std::net::SocketAddr;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde_json::json;

use super::Launch;
use super::kubernetes::Settings;
use crate::definition::{Resources, require_name};
use crate::instance::{POD_IP, Task};
use crate::reconcile::{Phase, STOP_WITHIN, Seen};

pub(super) const OWNER: &str = "hybrid-source/store";
const JOB: &str = "hybrid-source/job";
const DEFINITION: &str = "hybrid-source/definition";

pub(super) fn name(owner: &str, id: &str) -> String {
    format!("{id}-{owner}")
}

/// It meets Kubernetes' `restricted` standard, and has no credentials for the API.
pub(super) fn of(Launch { owner, job, instance, mut task, .. }: Launch<'_>, settings: &Settings) -> Result<Pod> {
    let (mut volumes, mut mounts) =
        (vec![json!({"name": "tmp", "emptyDir": {}})], vec![json!({"name": "tmp", "mountPath": "/tmp"})]);
    match &settings.files_claim {
        Some(claim) => {
            volumes.push(json!({"name": "files", "persistentVolumeClaim": {"claimName": claim}}));
            mounts.push(json!({"name": "files", "mountPath": task.files}));
        }
        // What a sink wrote there would go with the pod.
        None => task.files = None,
    }
    let own = task.environment(&job.definition.text)?.map(|(name, value)| json!({"name": name, "value": value}));
    let address = json!({"name": POD_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
    let Resources { cpu, memory_mb } = job.definition.resources.unwrap_or_default();
    let cores = cpu.unwrap_or(1.0) * f64::from(instance.parallelism.unwrap_or(1));
    let mut resources = json!({"requests": {"cpu": format!("{:.0}m", cores * 1000.0)}});
    if let Some(memory) = memory_mb.map(|megabytes| format!("{megabytes}M")) {
        (resources["limits"], resources["requests"]["memory"]) = (json!({"memory": memory}), json!(memory));
    }
    Ok(serde_json::from_value(json!({
        "metadata": {
            "name": name(owner, &instance.id),
            "labels": {OWNER: owner, JOB: job.name, DEFINITION: job.definition.hash()},
        },
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": STOP_WITHIN / 1000,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": settings.node_selector,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 65532,
                "fsGroup": 65532,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": volumes,
            "containers": [{
                "name": "job",
                "image": settings.image,
                "command": ["hybrid-service", "instance", "--log-format", "json"],
                "env": Vec::from_iter(own.into_iter().chain([address])),
                "envFrom": Vec::from_iter(settings.secret.iter().map(|name| json!({"secretRef": {"name": name}}))),
                "ports": [{"name": "metrics", "containerPort": Task::POD_PORT}],
                "resources": resources,
                "volumeMounts": mounts,
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    }))?)
}

/// With the instance's id. `None` if the service did not make it.
pub(super) fn seen(pod: &Pod, owner: &str) -> Option<(String, Seen)> {
    let name = pod.metadata.name.as_ref()?;
    let id = name.strip_suffix(owner)?.strip_suffix('-')?;
    let job = pod.metadata.labels.as_ref()?.get(JOB).filter(|job| require_name(job).is_ok())?;
    let status = pod.status.clone().unwrap_or_default();
    let address = status.pod_ip.as_ref().and_then(|ip| Some(SocketAddr::new(ip.parse().ok()?, Task::POD_PORT)));
    Some((id.into(), Seen { pod: Some(name.clone()), address, ..Seen::new(job, phase(status)) }))
}

fn phase(status: PodStatus) -> Phase {
    let container =
        status.container_statuses.into_iter().flatten().next().and_then(|own| own.state).unwrap_or_default();
    if let Some(end) = container.terminated {
        let is_starved = end.reason.as_deref() == Some("OOMKilled");
        let message =
            if is_starved { Some("it ran out of memory; raise resources.memory_mb".into()) } else { status.message };
        return Phase::Ended { code: Some(end.exit_code), message: message.filter(|_| end.exit_code != 0) };
    }
    match status.phase.as_deref() {
        Some("Running") => Phase::Running,
        // With no container's code, nothing shows that it has finished.
        Some("Failed" | "Succeeded") => Phase::Ended { code: None, message: status.message },
        _ => {
            let unmet =
                status.conditions.into_iter().flatten().find(|own| own.status == "False").and_then(|own| own.message);
            let reason = container.waiting.and_then(|waiting| waiting.message.or(waiting.reason)).or(unmet);
            Phase::Waiting(reason.unwrap_or_else(|| "its pod is pending".into()))
        }
    }
}
