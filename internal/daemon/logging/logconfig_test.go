package logging

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
)

// loadLogConfig writes a file with these options for the loggers root, neutron and neutron.plugins.
func loadLogConfig(t *testing.T, root, neutron, plugins, rest string) config.Log {
	t.Helper()
	const layout = `[loggers]
keys = root, neutron, plugins
[handlers]
keys = out, err, null
[formatters]
keys =
[logger_root]
%s
[logger_neutron]
qualname = neutron
%s
[logger_plugins]
qualname = neutron.plugins
%s
[handler_out]
class = StreamHandler
args = (sys.stdout,)
[handler_err]
class = StreamHandler
args = (sys.stderr,)
level = ERROR
[handler_null]
class = logging.NullHandler
%s`
	path := filepath.Join(t.TempDir(), "logging.conf")
	must(t, os.WriteFile(path, fmt.Appendf(nil, layout, root, neutron, plugins, rest), 0o600))
	cfg, err := config.Load([]string{"--config-file", os.DevNull, "--config-dir", t.TempDir(), "--log-config-append", path}, []string{"OS_SECURITYGROUP__FIREWALL_DRIVER=noop"})
	must(t, err)
	return cfg.Log
}

const none = "handlers ="

var routes = []struct{ root, neutron, plugins, stdout, stderr string }{
	{"level = WARNING\nhandlers = null", "level = INFO\nhandlers = out", none, "info warning error", ""},
	{"level = ERROR\nhandlers = out, err", "level = DEBUG\nhandlers = null", none, "debug info warning error", "error"},
	{"level = DEBUG\nhandlers = out", "level = NOTSET\nhandlers = err\npropagate = 0", none, "", "error"},
	{"level = DEBUG\nhandlers = out", "level = INFO\nhandlers = out", "level = WARNING\n" + none, "warning error", ""},
	{"handlers = out", none, none, "debug info warning error", ""},
	{"level = INFO\n" + none, none, none, "", "warning error"},
	{"level = INFO\nhandlers = null", none, none, "", ""},
}

// levelsIn counts a message once, which Python writes twice if two loggers share a handler.
func levelsIn(text string) string {
	return strings.ReplaceAll(strings.Join(slices.Compact(regexp.MustCompile(`at-\w+`).FindAllString(text, -1)), " "), "at-", "")
}

func TestLevelsAndPropagation(t *testing.T) {
	for _, r := range routes {
		f := open(t, t.TempDir(), loadLogConfig(t, r.root, r.neutron, r.plugins, ""))
		for _, level := range []logrus.Level{logrus.DebugLevel, logrus.InfoLevel, logrus.WarnLevel, logrus.ErrorLevel} {
			f.Log(level, "at-"+level.String())
		}
		if stdout, stderr := levelsIn(f.stdout.String()), levelsIn(f.stderr.String()); stdout != r.stdout || stderr != r.stderr {
			t.Errorf("%q: got %q and %q", r, stdout, stderr)
		}
	}
}

func TestOsloRoutesTheSame(t *testing.T) {
	testlab.Need(t, "neutron-openvswitch-agent")
	args := []string{"-I", "testdata/oslo.py"}
	for _, r := range routes {
		args = append(args, loadLogConfig(t, r.root, r.neutron, r.plugins, "").ConfigFile)
	}
	out, err := exec.Command("/usr/bin/python3", args...).Output()
	must(t, err)
	var arrived [][2]string
	must(t, json.Unmarshal(out, &arrived))
	for i, r := range routes {
		if stdout, stderr := levelsIn(arrived[i][0]), levelsIn(arrived[i][1]); stdout != r.stdout || stderr != r.stderr {
			t.Errorf("%q: oslo.log has %q and %q", r, stdout, stderr)
		}
	}
}

func TestFileAndRemoteSyslog(t *testing.T) {
	daemon, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer func() { _ = daemon.Close() }()
	dir := t.TempDir()
	f := open(t, dir, loadLogConfig(t, "handlers = file, syslog", none, none, fmt.Sprintf(`[handler_file]
class = handlers.RotatingFileHandler
args = ('%s/a', 'a', 100, 1)
formatter = json
[handler_syslog]
class = handlers.SysLogHandler
args = (('127.0.0.1', %d), 'local0')
level = ERROR
[formatter_json]
class = oslo_log.formatters.JSONFormatter`, dir, daemon.LocalAddr().(*net.UDPAddr).Port)))
	f.Info("one")
	f.Error("two")
	matches(t, content(t, dir+"/a.1")+content(t, dir+"/a"), `^\{.*"one".*\}\n\{.*"two".*\}\n$`)
	buf := make([]byte, 1000)
	must(t, daemon.SetReadDeadline(time.Now().Add(testlab.Patience)))
	n, err := daemon.Read(buf)
	must(t, err)
	matches(t, string(buf[:n]), `^<131>.*: two\n$`)
}
