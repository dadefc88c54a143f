"""Fills Keystone through its API, and prints the id of an application credential.

usage: identities.py AUTH_URL PASSWORD NOVA_URL WRONG_URL
"""
import sys

from keystoneauth1 import session
from keystoneauth1.identity import v3

auth_url, password, nova_url, wrong_url = sys.argv[1:]


def login(user, project):
    return session.Session(v3.Password(auth_url, username=user, password=password, project_name=project,
                                       user_domain_id="default", project_domain_id="default"))


admin = login("admin", "admin")


def create(kind, path=None, by=admin, **fields):
    return by.post(f"{auth_url}/{path or kind + 's'}", json={kind: fields}).json()[kind]["id"]


project = create("project", name="service")
roles = {role["name"]: role["id"] for role in admin.get(auth_url + "/roles").json()["roles"]}
for name, granted in ("nova", ["admin", "service"]), ("tenant", ["member"]):
    user = create("user", name=name, password=password)
    for role in granted:
        admin.put(f"{auth_url}/projects/{project}/users/{user}/roles/{roles[role]}")
        # uWSGI hangs up unannounced, and an answer without a body leaves the connection in the pool.
        admin.session.close()

# Only one entry leads to Nova.
compute = create("service", type="compute", name="nova")
create("region", id="Two")
for region, interface, url in ("One", "internal", wrong_url), ("Two", "public", wrong_url), ("Two", "internal", nova_url):
    create("endpoint", service_id=compute, region_id=region, interface=interface, url=url)

nova = login("nova", "service")
print(create("application_credential", f"users/{nova.get_user_id()}/application_credentials", nova, name="monitor", secret=password))
