"""The files in deploy/, checked by their own tools and against the package. No container is started."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml
from confluent_kafka import ConsumerGroupTopicPartitions

from stream_bandit.cli.main import app
from stream_bandit.consumer import metrics as consumer_metrics
from stream_bandit.join.rules import Tally
from stream_bandit.kafka.clients import make_admin
from stream_bandit.local.programs import KAFKA_VERSION, conda_program
from stream_bandit.service import listener
from stream_bandit.service import metrics as service_metrics
from stream_bandit.service.experiment_metrics import ExperimentMetrics
from stream_bandit.settings import ENV_PREFIX, Settings, load_settings
from stream_bandit.times import SECOND, parse_duration
from tests.support.waiting import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus" / "alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
KEYS = {"DECIDE_KEYS": "d" * 16, "MANAGE_KEYS": "m" * 16}

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


def run(*command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def output(*command, **variables):
    done = run(*command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose_config():
    return conda_program("docker-compose", "docker-compose"), "--file", DEPLOY / "compose.yaml", "config"


def manifests(name):
    built = output(conda_program("kustomize", "kustomize"), "build", DEPLOY / "kubernetes" / name)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(built)}


def check_invocation(arguments, variables, monkeypatch):
    """The flags parse, and each variable is a setting with a valid value. Returns the flags."""
    for name, value in variables.items():
        assert name.removeprefix(ENV_PREFIX).lower() in Settings.model_fields
        monkeypatch.setenv(name, value)
    load_settings()
    command = typer.main.get_command(app).commands[arguments[0]]
    return command.make_context(arguments[0], arguments[1:]).params


def test_compose_runs_real_commands_and_publishes_only_on_loopback(monkeypatch):
    services = yaml.safe_load(output(*compose_config(), **KEYS))["services"]
    flags = {
        name: check_invocation(services[name]["command"], services[name]["environment"], monkeypatch)
        for name in ("init", "consume", "serve")
    }
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert not services["consume"].keys() & {"ports", "container_name"}, "either would stop --scale"
    assert services["kafka"]["image"].endswith(KAFKA_VERSION)
    jobs = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    scraped = {each["names"][0]: each["port"] for job in jobs for each in job["dns_sd_configs"]}
    assert scraped == {"consume": flags["consume"]["metrics_port"], "serve": flags["serve"]["port"]}


def test_compose_has_no_default_keys():
    refused = run(*compose_config(), DECIDE_KEYS="", MANAGE_KEYS="")
    assert refused.returncode != 0
    assert "set it to" in refused.stderr


def test_kubernetes_probes_and_budgets_match_their_pods(monkeypatch):
    built = manifests("base")
    (shared,) = (each["data"] for (kind, _), each in built.items() if kind == "ConfigMap")
    for name, port_flag in (("stream-bandit-consume", "metrics_port"), ("stream-bandit-serve", "port")):
        pod = built["Deployment", name]["spec"]["template"]
        (container,) = pod["spec"]["containers"]
        variables = shared | {each["name"]: each["value"] for each in container.get("env", [])}
        (port,) = container["ports"]
        assert check_invocation(container["args"], variables, monkeypatch)[port_flag] == port["containerPort"]
        assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": port["name"]}
        assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": port["name"]}
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert (
            built["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
        )


def test_a_service_is_given_time_to_stop():
    pod = manifests("base")["Deployment", "stream-bandit-serve"]["spec"]["template"]["spec"]
    _, pre_stop = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["serve"]
    # The 5 are for publishing the last decisions.
    needed = listener.CLOSE_SECONDS + 5
    assert pod["terminationGracePeriodSeconds"] >= int(pre_stop) + needed
    assert parse_duration(compose["stop_grace_period"]) >= needed * SECOND


def test_keda_can_look_up_the_brokers_from_its_own_namespace():
    built = manifests("autoscaled")
    (shared,) = (each["data"] for (kind, _), each in built.items() if kind == "ConfigMap")
    triggers = built["ScaledObject", "stream-bandit-consume"]["spec"]["triggers"]
    (brokers,) = {shared[trigger["metadata"]["bootstrapServersFromEnv"]] for trigger in triggers}
    assert re.fullmatch(r"[\w-]+\.[\w-]+\.svc\.cluster\.local:\d+", brokers)


def test_keda_watches_the_groups_that_consumers_commit_to(deployment):
    built = manifests("autoscaled")
    scaling = built["ScaledObject", "stream-bandit-consume"]["spec"]
    assert "replicas" not in built["Deployment", scaling["scaleTargetRef"]["name"]]["spec"]
    watched = {
        trigger["metadata"]["consumerGroup"].replace("bandit", deployment.namespace)
        for trigger in scaling["triggers"]
    }
    deployment.init()
    deployment.start("consume")
    deployment.send("clicks", [{"impression_id": "a1"}])
    admin = make_admin(deployment.settings)

    def has_committed(group):
        asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group]
        # A broker that has just started may still be loading its groups.
        return not asked.exception() and any(each.offset > 0 for each in asked.result().topic_partitions)

    wait_until(lambda: all(map(has_committed, watched)))


def test_alerts_use_only_metrics_and_tallies_that_exist():
    families = [
        *consumer_metrics.REGISTRY.collect(),
        *service_metrics.REGISTRY.collect(),
        *ExperimentMetrics(None).collect(),
    ]
    real = {family.name + "_total" * (family.type == "counter") for family in families}
    expressions = " ".join(rule["expr"] for rule in RULES)
    assert set(re.findall(r"stream_bandit_\w+", expressions)) <= real
    tallies = "|".join(re.findall(r'tally=~?"(.*?)"', expressions)).split("|")
    assert set(tallies) <= {tally.name for tally in Tally}


@needs_promtool
def test_prometheus_accepts_its_configuration():
    assert f"{len(RULES)} rules found" in output(
        "promtool", "check", "config", ALERTS.with_name("prometheus.yml")
    )


# One sample a minute. In promtool's notation `0+5x90` is 0, 5, 10 and so on.
HEALTHY = {
    "progress_timestamp_seconds": "1+60x90",
    "consumer_outages_total": "3x90",
    "memory_limit_bytes": "1000x90",
    "heap_bytes": "500x90",
    "link_events_lost_total": "4x90",
    "commit_conflicts_total": "0x70 2x20",
    'events{tally="impressions"}': "0+10000x90",
    'events{tally="clicks"}': "0+200x90",
    'events{tally="unmatched_clicks"}': "0+2x90",
    "dead_letters_total": "0x70 5x20",
    "misfit_rewards_total": "0x90",
    "overflow_names_total": "0x90",
    "service_ready": "1x90",
    "snapshot_age_seconds": "0.1x90",
    "decisions_unpublished_total": "7x90",
    'http_errors_total{status="404"}': "0+600x90",
    'experiment_health{experiment="e",health="healthy"}': "1x90",
    'experiment_winner{experiment="e",arm="shipped"}': "1x90",
    'experiment_live_arms{experiment="e"}': "1x90",
}
LATE = {'events{tally="late_clicks"}': "0+50x90"}
FAULTS = {
    "NoConsumer": {"progress_timestamp_seconds": "1+60x10"},
    "CountsBehind": {"progress_timestamp_seconds": "1+30x90"},
    "ConsumerCutOff": {"consumer_outages_total": "0+10x90"},
    "ConsumerNearMemoryLimit": {"memory_limit_bytes": "550x90"},
    "CommitConflicts": {"commit_conflicts_total": "0+1x90"},
    "NoClicks": {'events{tally="clicks"}': "0+200x45 9000x45"},
    "ClicksNotCredited": {'events{tally="unmatched_clicks"}': "0+50x90"},
    "DeadLetters": {"dead_letters_total": "0+1x90"},
    "MisfitRewards": {"misfit_rewards_total": "0+1x90"},
    "OverALimit": {"overflow_names_total": "0+1x90"},
    "NoService": {"service_ready": "0x90"},
    "SnapshotsStale": {"snapshot_age_seconds": "0+60x90"},
    "DecisionsUnpublished": {"decisions_unpublished_total": "0+1x90"},
    "LinkEventsLost": {"link_events_lost_total": "0+1x90"},
    "RequestsFailing": {'http_errors_total{status="503"}': "0+600x90"},
    "NoLiveArm": {'experiment_health{experiment="f",health="no_live_arms"}': "1x82 stale 1x8"},
    "ExperimentUnhealthy": {'experiment_health{experiment="f",health="no_clicks"}': "1x90"},
    "WinnerFound": {'experiment_live_arms{experiment="e"}': "3x90"},
}


@needs_promtool
def test_each_alert_fires_for_its_own_fault_and_none_when_all_is_well(tmp_path):
    assert [f"StreamBandit{name}" for name in FAULTS] == [rule["alert"] for rule in RULES]

    def case(name, changes, fires=True):
        series = {f"stream_bandit_{metric}": values for metric, values in (HEALTHY | changes).items()}
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "85m",
            "exp_samples": [{"labels": f'{{alertname="StreamBandit{name}"}}', "value": 1}]
            * bool(changes and fires),
        }
        inputs = [{"series": metric, "values": values} for metric, values in series.items()]
        return {"name": name, "interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}

    cases = [case("Healthy", {}), *(case(*fault) for fault in FAULTS.items())]
    old_orphans = FAULTS["ClicksNotCredited"] | {'events{tally="waiting_clicks"}': "9000-48x90"}
    cases += [case("OldOrphans", old_orphans, fires=False), case("ClicksNotCredited", LATE)]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases}))
    assert "SUCCESS" in output("promtool", "test", "rules", tmp_path / "cases.yml")
