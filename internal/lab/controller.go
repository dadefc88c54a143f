package lab

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// BrokerURL is the transport_url of every lab, valid on its hosts and on the controller.
	BrokerURL = "rabbit://lab:lab@" + controllerIP + ":5672/"
	// AMQPURL is the same broker for amqp091; pass it the controller's Dial too.
	AMQPURL = "amqp://lab:lab@" + controllerIP + ":5672/"

	// Debian's /usr/sbin wrapper would switch to the system's user and folders.
	rabbitServer = "/usr/lib/rabbitmq/bin/rabbitmq-server"
	// startLimit allows for a slow machine that is running other tests too.
	startLimit = 4 * time.Minute
)

// Controller is Neutron with its database and broker, and a client of its API.
// It has the openvswitch and l2population mechanism drivers, every network
// type, and the router, qos, trunk, log and local_ip services.
//
// A test program reaches the broker through the Node's Dial or DialContext.
type Controller struct {
	*Node
	// The daemons, to stop and start.
	MariaDB, RabbitMQ, Neutron *Process

	http *http.Client
}

const neutronConf = `[DEFAULT]
host = controller
state_path = %[1]s
transport_url = %[2]s
bind_host = 127.0.0.1
auth_strategy = noauth
api_paste_config = /usr/share/neutron-common/api-paste.ini
core_plugin = ml2
service_plugins = router,qos,trunk,log,local_ip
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
[quotas]
quota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull
[ml2]
type_drivers = local,flat,vlan,vxlan,gre,geneve
tenant_network_types = vxlan
mechanism_drivers = openvswitch,l2population
extension_drivers = port_security,qos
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

func (l *Lab) startController() *Controller {
	l.t.Helper()
	c := &Controller{Node: l.Fabric}
	c.http = &http.Client{Timeout: startLimit, Transport: &http.Transport{DialContext: c.DialContext, DisableKeepAlives: true}}
	path := func(name string) string { return filepath.Join(c.Dir, name) }

	c.RabbitMQ = c.process("rabbitmq", func() bool { return c.consumed() }, "env",
		"HOME="+c.Dir, "RABBITMQ_NODENAME=lab@localhost", "RABBITMQ_LOGS=-", "RABBITMQ_LOG_BASE="+c.Dir,
		"RABBITMQ_MNESIA_BASE="+path("mnesia"), "RABBITMQ_ENABLED_PLUGINS_FILE="+path("plugins"),
		"RABBITMQ_CONF_ENV_FILE="+path("none"),
		"RABBITMQ_CONFIG_FILE="+c.WriteFile("rabbitmq.conf", "default_user = lab\ndefault_pass = lab\n"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none", // no spinning
		rabbitServer)
	c.RabbitMQ.Launch()

	// With no grant tables to read, MariaDB can start in an empty folder.
	l.check(os.Mkdir(path("mysql"), 0o700))
	c.MariaDB = c.process("mariadb", func() bool { return greets(path("mysql.sock")) }, "mariadbd",
		"--no-defaults", "--user=root", "--datadir="+path("mysql"), "--tmpdir="+c.Dir, "--socket="+path("mysql.sock"),
		"--skip-networking", "--skip-grant-tables", "--debug-no-sync", "--innodb-flush-log-at-trx-commit=2",
		"--innodb-flush-method=nosync", "--innodb-doublewrite=0", "--innodb-file-per-table=0",
		"--innodb-log-file-size=16M", "--innodb-stats-persistent=0",
		"--init-file="+c.WriteFile("init.sql", "CREATE DATABASE IF NOT EXISTS neutron CHARACTER SET utf8;\n"))
	c.MariaDB.Launch()
	c.MariaDB.AwaitReady(startLimit)

	conf := c.WriteFile("neutron.conf", fmt.Sprintf(neutronConf, c.Dir, BrokerURL))
	c.Run("neutron-db-manage", "--config-file", conf, "upgrade", "heads")
	c.RabbitMQ.AwaitReady(startLimit)

	c.Neutron = c.process("neutron-server", func() bool {
		return c.Request(http.MethodGet, "agents", nil, nil) == nil && c.consumed("q-plugin", "q-reports-plugin")
	}, "neutron-server", "--config-file", conf, "--config-file", c.WriteFile("extra.ini", ""))
	c.Neutron.Launch()
	c.Neutron.AwaitReady(startLimit)
	return c
}

// Resume starts whichever daemons are stopped or frozen, and waits until the server answers.
func (c *Controller) Resume() {
	c.lab.t.Helper()
	for _, p := range []*Process{c.MariaDB, c.RabbitMQ, c.Neutron} {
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
	return c.Run("mariadb", "--no-defaults", "--socket="+filepath.Join(c.Dir, "mysql.sock"), "--skip-column-names", "neutron", "-e", statement)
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

// consumed reports whether the broker is up and each queue has a consumer.
func (c *Controller) consumed(queues ...string) bool {
	conn, err := amqp.DialConfig(AMQPURL, amqp.Config{Dial: func(network, address string) (net.Conn, error) {
		socket, err := c.Dial(network, address)
		if err == nil {
			err = socket.SetDeadline(time.Now().Add(10 * time.Second))
		}
		return socket, err
	}})
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	channel, err := conn.Channel()
	if err != nil {
		return false
	}
	for _, name := range queues {
		if q, err := channel.QueueDeclarePassive(name, false, false, false, false, nil); err != nil || q.Consumers == 0 {
			return false
		}
	}
	return true
}
