package cloudlab

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

// startLimit allows for a slow machine that is running other tests too.
const startLimit = 4 * time.Minute

// Controller is Neutron with its database and broker, and a client of its API.
// It has the openvswitch and l2population mechanism drivers, every network
// type, and the router, qos, trunk, log and local_ip services.
//
// A test program reaches the broker through the Node's Dial or DialContext.
type Controller struct {
	*Node
	// The daemons, to stop and start. They are nil without [testlab.OwnServer].
	MariaDB, RabbitMQ, Neutron *testlab.Process
	// Brokers are the nodes of RabbitMQ, of which the field of that name is the first.
	Brokers []*testlab.Process

	http *http.Client
}

const neutronConf = `[DEFAULT]
host = controller
state_path = %[1]s
transport_url = %[2]s
auth_strategy = noauth
api_paste_config = /usr/share/neutron-common/api-paste.ini
core_plugin = ml2
service_plugins = %[4]s
api_workers = 1
rpc_workers = 1
rpc_state_report_workers = 0
# There is no Nova and no DHCP agent.
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
dhcp_agent_notification = false
enable_traditional_dhcp = false
[database]
connection = mysql+pymysql://root@localhost/neutron?unix_socket=%[1]s/mysql.sock
# After an outage, return at once.
retry_interval = 1
db_max_retry_interval = 1
[oslo_messaging_rabbit]
rabbit_retry_backoff = 0
rabbit_interval_max = 1
[oslo_concurrency]
lock_path = %[1]s
[oslo_policy]
policy_file = %[1]s/policy.yaml
[quotas]
quota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull
[ml2]
type_drivers = local,flat,vlan,vxlan,gre,geneve
tenant_network_types = vxlan
mechanism_drivers = openvswitch,l2population
extension_drivers = %[3]s
[ml2_type_flat]
flat_networks = physnet1,physnet2
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:499,physnet2:100:499
[ml2_type_vxlan]
vni_ranges = 1:5000
[ml2_type_gre]
tunnel_id_ranges = 1:500
[ml2_type_geneve]
vni_ranges = 1:500
`

func extensionDrivers() string {
	if testlab.CurrentRelease.Present {
		return "port_security,qos,port_hints,port_hint_ovs_tx_steering"
	}
	return "port_security,qos"
}

// serveNeutron is for the releases that have no neutron-server, but a WSGI application and a program for RPC.
// That program leads the process group, or it would start a session of its own and escape every signal.
const serveNeutron = `/usr/bin/python3 -c '
from wsgiref.simple_server import make_server
from neutron.wsgi.api import application
make_server("", 9696, application).serve_forever()' "$@" & exec neutron-rpc-server "$@"`

func (l *Lab) newController() *Controller {
	c := &Controller{Node: l.Fabric}
	c.http = &http.Client{Timeout: startLimit, Transport: &http.Transport{DialContext: c.DialContext, DisableKeepAlives: true}}
	return c
}

func (l *Lab) startController(opts Options) *Controller {
	l.t.Helper()
	c := l.newController()
	path := func(name string) string { return filepath.Join(c.Dir, name) }

	for node := range testlab.Brokers() {
		c.Brokers = append(c.Brokers, c.prepareBroker(node))
	}
	c.RabbitMQ = c.Brokers[0]
	c.RabbitMQ.Launch()

	// With no grant tables to read, MariaDB can start in an empty folder.
	l.check(os.Mkdir(path("mysql"), 0o700))
	c.MariaDB = c.process("mariadb", func() bool { return greets(path("mysql.sock")) }, "mariadbd",
		"--no-defaults", "--user=root", "--datadir="+path("mysql"), "--tmpdir="+c.Dir, "--socket="+path("mysql.sock"),
		"--bind-address="+controllerIP, "--skip-name-resolve", "--skip-grant-tables", "--debug-no-sync", "--innodb-flush-log-at-trx-commit=2",
		"--innodb-flush-method=nosync", "--innodb-doublewrite=0", "--innodb-file-per-table=0",
		"--innodb-log-file-size=16M", "--innodb-stats-persistent=0",
		"--init-file="+c.WriteFile("init.sql", "CREATE DATABASE IF NOT EXISTS neutron CHARACTER SET utf8;\n"))
	c.MariaDB.Launch()
	c.MariaDB.AwaitReady(startLimit)

	// Tests also act as Nova, and later releases keep port bindings to that service's role.
	c.WriteFile("policy.yaml", `service_api: "@"`)
	settings := fmt.Sprintf(neutronConf, c.Dir, BrokerURL, extensionDrivers(), servicePlugins(opts.Plugins))
	conf := c.WriteFile("neutron.conf", settings+c.QueueOptions()+opts.ServerSettings)
	c.createTables(conf, opts.Plugins)
	for _, broker := range c.Brokers {
		broker.Launch()
		broker.AwaitReady(startLimit)
	}

	server := []string{"neutron-server"}
	if testlab.Neutron(27).Present {
		server = []string{"sh", "-c", serveNeutron, "neutron"}
	}
	server = append(server, "--config-file", conf, "--config-file", c.WriteFile("extra.ini", ""))
	c.Neutron = c.process("neutron-server", func() bool {
		return c.Request(http.MethodGet, "agents", nil, nil) == nil && c.consumed(0, "q-plugin", "q-reports-plugin")
	}, server[0], server[1:]...)
	c.Resume()
	return c
}

// joinController uses the controller outside the emulator, by making the guest's network card a port of the
// management segment.
func (l *Lab) joinController() *Controller {
	l.t.Helper()
	_, err := testlab.Output(exec.Command(testlab.Program("ip"), "link", "set", "eth0", "netns", l.Fabric.Netns))
	l.check(err)
	l.Fabric.ip(fmt.Sprintf("link set eth0 master %s up", Management))
	return l.newController()
}

// daemons returns the controller's, in the order of their start.
func (c *Controller) daemons() []*testlab.Process {
	if !testlab.OwnServer.Present {
		return nil
	}
	return slices.Concat([]*testlab.Process{c.MariaDB}, c.Brokers, []*testlab.Process{c.Neutron})
}

// Resume starts whichever daemons are stopped or frozen, and waits until the server answers.
func (c *Controller) Resume() {
	c.lab.t.Helper()
	for _, p := range c.daemons() {
		p.Thaw()
		p.Launch()
		p.AwaitReady(startLimit)
	}
}

// Reconfigure restarts the server with INI text that overrides its settings. When the test ends the server is
// stopped, and a shared lab starts it as it was for the next test.
func (c *Controller) Reconfigure(extra string) {
	c.lab.t.Helper()
	c.lab.t.Cleanup(func() {
		c.Neutron.Kill()
		c.WriteFile("extra.ini", "")
	})
	c.Neutron.Kill()
	c.WriteFile("extra.ini", extra)
	c.Resume()
}

// SQL runs a statement in Neutron's database, behind the server's back: no agent hears of it.
func (c *Controller) SQL(statement string) string {
	c.lab.t.Helper()
	return c.Run("mariadb", "--no-defaults", "--host="+controllerIP, "--skip-ssl", "--skip-column-names", "neutron", "-e", statement)
}

// greets reports whether a MariaDB server is past its start-up; it listens earlier.
func greets(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second)) // a dead connection fails below
	_, err = conn.Read(make([]byte, 1))
	return err == nil
}
