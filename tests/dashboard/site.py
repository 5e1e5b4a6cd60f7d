"""A service with counted traffic, for the browser tests to look at and change."""

import secrets
from urllib.parse import urlencode

from stream_bandit import times
from stream_bandit.experiments.changes import with_arm
from stream_bandit.store.experiments import read_experiment

MARKUP = '<img src=x onerror="throw 1"> & a/b?#%'
LONG = "spring-campaign-northern-region-responsive-banner-variant-"
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


class Site:
    def __init__(self, deployment):
        self.deployment = deployment
        deployment.init(partitions=1)
        deployment.start("consume")
        self.url = deployment.serve()

    def create(self, name=None, rates=None, each=100, **fields):
        """Returns its name, once the traffic of `rates` is counted."""
        name = name or f"own-{secrets.token_hex(4)}"
        self.deployment.apply([{"name": name, "arms": list(rates or "ab")} | fields])
        if rates:
            self.send_traffic(name, rates, each)
        return name

    def send_traffic(self, experiment, rates, each, ago=3 * times.HOUR, span=times.HOUR):
        """`each` impressions of every arm, spread over `span`."""
        began, impressions, clicks = times.now() - ago, [], []
        for arm, rate in rates.items():
            for index in range(each):
                event = {"impression_id": secrets.token_hex(8), "timestamp": began + index * span // each}
                facts = {
                    "experiment": experiment,
                    "arm": arm,
                    "propensity": 1 / len(rates),
                    "placement": "top",
                }
                impressions.append(event | facts | {"context": {"device": MARKUP}})
                if index % 20 < 20 * rate:
                    clicks.append(event | {"timestamp": event["timestamp"] + 5000})
        self.deployment.send("impressions", impressions)
        self.deployment.send("clicks", clicks)
        self.deployment.drain()

    def address(self, name, **query):
        return f"{self.url}/#/experiment?{urlencode({'name': name} | query)}"

    def stored(self, name):
        return read_experiment(self.deployment.store, name)

    def arm(self, name, arm):
        return self.stored(name).definition.arms_by_name[arm]

    def change(self, name, arm, **fields):
        """As a colleague would."""
        self.deployment.editor.update(name, lambda current: with_arm(current, arm, fields))
