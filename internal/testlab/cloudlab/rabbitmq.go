package cloudlab

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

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

// LaunchBroker starts a broker, which takes a while, and returns what waits until it listens.
func LaunchBroker(t testlab.T, o BrokerOptions) (await func()) {
	t.Helper()
	write := func(name, content string) string {
		path := filepath.Join(o.Dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatalf("%v", err)
		}
		return path
	}
	epmd := testlab.FreePort(t)
	env := append(os.Environ(), "HOME="+o.Dir, "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT="+epmd,
		"RABBITMQ_NODENAME=test@localhost", "RABBITMQ_DIST_PORT="+testlab.FreePort(t), "RABBITMQ_LOGS=-",
		"RABBITMQ_CONF_ENV_FILE=/dev/null", "RABBITMQ_MNESIA_BASE="+o.Dir+"/data", "RABBITMQ_LOG_BASE="+o.Dir,
		"RABBITMQ_CONFIG_FILE="+write("rabbitmq.conf", "distribution.listener.interface = 127.0.0.1\n"+o.Config),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_ENABLED_PLUGINS_FILE="+write("plugins", "["+o.Plugins+"].\n"))
	launch := func(program, address string) func() {
		p := testlab.NewProcess(t, filepath.Join(o.Dir, filepath.Base(program)+".log"), func() *exec.Cmd {
			cmd := exec.Command(program)
			cmd.Env, cmd.Dir = env, o.Dir
			return cmd
		}, func() bool {
			c, err := net.Dial("tcp", address)
			return err == nil && c.Close() == nil
		})
		p.Launch()
		return func() { p.AwaitReady(3 * time.Minute) }
	}
	// Left to itself, the broker would start an epmd that outlives it.
	launch("epmd", "127.0.0.1:"+epmd)()
	return launch(rabbitServer, o.Address)
}
