package cloudlab

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Debian's /usr/sbin wrapper would switch to the system's user and folders.
const rabbitServer = "/usr/lib/rabbitmq/bin/rabbitmq-server"

// rabbitNode is one RabbitMQ server, whether alone or a controller's.
type rabbitNode struct {
	name string
	// home gets a folder for the node, and the Erlang cookie that a cluster shares.
	home                  string
	config, plugins       string
	distPort, erlangFlags string
}

// prepare writes the node's files, and returns the environment for rabbitServer.
func (n rabbitNode) prepare(t testlab.T) []string {
	t.Helper()
	dir := filepath.Join(n.home, n.name)
	return []string{
		"HOME=" + n.home, "RABBITMQ_NODENAME=" + n.name + "@localhost", "RABBITMQ_DIST_PORT=" + n.distPort,
		"RABBITMQ_LOGS=-", "RABBITMQ_LOG_BASE=" + dir, "RABBITMQ_MNESIA_BASE=" + dir + "/mnesia", "RABBITMQ_CONF_ENV_FILE=" + os.DevNull,
		"RABBITMQ_CONFIG_FILE=" + testlab.WriteFile(t, dir+"/rabbitmq.conf", n.config),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + testlab.WriteFile(t, dir+"/plugins", "["+n.plugins+"].\n"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none " + n.erlangFlags, // no spinning
	}
}

// NeedBroker skips the test, or in CI fails it, if RabbitMQ is not installed.
func NeedBroker(t testlab.T) { testlab.Need(t, rabbitServer, "epmd") }

// BrokerOptions describe a broker.
type BrokerOptions struct {
	// Dir gets its files.
	Dir string
	// Config holds lines of rabbitmq.conf, and Plugins names with commas between them.
	Config, Plugins string
	// Address is that of the listener in Config that opens last.
	Address string
}

// LaunchBroker starts a RabbitMQ on loopback, which takes a while, and returns what waits until it listens.
func LaunchBroker(t testlab.T, o BrokerOptions) (await func()) {
	t.Helper()
	NeedBroker(t)
	broker := rabbitNode{
		name: "test", home: o.Dir, distPort: testlab.FreePort(t),
		config: "distribution.listener.interface = 127.0.0.1\n" + o.Config, plugins: o.Plugins,
	}
	epmd := testlab.FreePort(t)
	env := append(broker.prepare(t), "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT="+epmd)
	launch := func(program, address string) func() {
		p := testlab.NewProcess(t, filepath.Join(o.Dir, filepath.Base(program)+".log"), func() *exec.Cmd {
			cmd := testlab.Command(context.Background(), env, program)
			cmd.Dir = o.Dir
			return cmd
		}, func() bool { return testlab.Accepts("tcp", address) })
		p.Launch()
		return func() { p.AwaitReady(startLimit) }
	}
	// Left to itself, the broker would start an epmd that outlives it.
	launch("epmd", "127.0.0.1:"+epmd)()
	return launch(rabbitServer, o.Address)
}
