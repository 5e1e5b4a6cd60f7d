"""nginx in front of some services."""

import grp
import os
import pwd
from contextlib import contextmanager

from stream_bandit.local.ports import HOST, answers, free_port
from stream_bandit.local.process import Process
from stream_bandit.local.programs import conda_program

_CONFIG = """
daemon off;
user {user} {group};
master_process off;
pid {directory}/nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    upstream services {{ {servers} keepalive 16; }}
    server {{
        listen {address};
        location / {{
            proxy_pass http://services;
            proxy_set_header Host $host;
            proxy_http_version {version};
            proxy_set_header Connection "{connection}";
        }}
    }}
}}
"""


@contextmanager
def nginx_before(urls, directory, keep_alive=True):
    """Yields its URL. Without `keep_alive` it speaks HTTP/1.0 to the services, as older releases do by default."""
    address, config = f"{HOST}:{free_port()}", directory / "nginx.conf"
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config.write_text(
        _CONFIG.format(
            user=pwd.getpwuid(os.getuid()).pw_name,
            group=grp.getgrgid(os.getgid()).gr_name,
            directory=directory,
            temporary_paths=" ".join(f"{kind}_temp_path {directory}/{kind};" for kind in kinds),
            servers=" ".join(f"server {url.removeprefix('http://')} max_fails=0;" for url in urls),
            address=address,
            version="1.1" if keep_alive else "1.0",
            connection="" if keep_alive else "close",
        )
    )
    command = [conda_program("nginx", "nginx"), "-e", "stderr", "-c", config]
    with Process("nginx", command, directory / "nginx.log") as nginx:
        nginx.wait_ready(lambda: answers(f"http://{address}/healthz"))
        yield f"http://{address}"
        print(nginx.logs()[-3000:])
