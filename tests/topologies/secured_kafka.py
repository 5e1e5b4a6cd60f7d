"""A broker that asks for TLS and SASL, and allows only what an ACL allows."""

import json

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from stream_bandit.local.kafka import KafkaCluster
from tests.support.waiting import wait_until
from tests.topologies.loop import SECRET

_SECURITY = "org.apache.kafka.common.security"


class SecuredKafka(KafkaCluster):
    """Clients use `secure_bootstrap`. Whoever uses the plain listener is the administrator."""

    def __init__(self, directory, certificates):
        logins = {
            "plain": f'plain.PlainLoginModule required user_plain-user="{SECRET}"',
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="kafka"',
        }
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.key_and_certificate,
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            **{
                f"listener.name.secure.{mechanism}.sasl.jaas.config": f"{_SECURITY}.{login};"
                for mechanism, login in logins.items()
            },
            # Without this, a connection would outlast its token.
            "connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        super().__init__(directory, properties=properties, listeners={"SECURE": "SASL_SSL"})
        self.secure_bootstrap = self.bootstrap_of("SECURE")
        self._authority = str(certificates.authority)

    def start(self):
        super().start()
        self._admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        method = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        account = UserScramCredentialUpsertion("scram-user", method, SECRET.encode())
        _finish(self._admin.alter_user_scram_credentials([account]))

    def login(self, mechanism, user=None, password=SECRET):
        """The `kafka` setting."""
        tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": self._authority}
        account = {"sasl.username": user, "sasl.password": password} if user else {}
        return {**tls, "sasl.mechanism": mechanism, **account}

    def provide(self, deployment, user, without=None):
        """Does what `init --print` asks of an administrator, and no more. It leaves out the topic `without`."""
        plan = json.loads(deployment.cli("init", "--print", "--json").stdout)
        plan = {part: [one for one in plan[part] if one["name"] != without] for part in ("topics", "acls")}
        topics = [
            NewTopic(each["name"], each["partitions"], config=each["config"]) for each in plan["topics"]
        ]
        _finish(self._admin.create_topics(topics))
        bindings = [
            AclBinding(
                ResourceType[acl["resource_type"]],
                acl["name"],
                ResourcePatternType[acl["pattern"]],
                f"User:{user}",
                "*",
                AclOperation[operation],
                AclPermissionType.ALLOW,
            )
            for acl in plan["acls"]
            for operation in acl["operations"]
        ]
        _finish(self._admin.create_acls(bindings))
        # The broker learns of them a moment after the controller.
        everything = AclBindingFilter(
            ResourceType.ANY,
            None,
            ResourcePatternType.ANY,
            None,
            None,
            AclOperation.ANY,
            AclPermissionType.ANY,
        )
        wait_until(lambda: set(bindings) <= set(self._admin.describe_acls(everything).result()))


def _finish(futures):
    for future in futures.values():
        future.result()
