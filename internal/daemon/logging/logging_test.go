package logging

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func matches(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("%.300q does not match %s", got, pattern)
	}
}

type fixture struct {
	*logrus.Logger
	*Outputs
	stdout, stderr strings.Builder
}

// open logs to dir, and looks for the daemons' sockets there.
func open(t *testing.T, dir string, cfg config.Log) *fixture {
	f := &fixture{}
	log, out, err := setup(cfg, system{&f.stdout, &f.stderr, dir + "/syslog", dir + "/journal"})
	must(t, err)
	t.Cleanup(func() { must(t, out.Close()) })
	f.Logger, f.Outputs = log, out
	return f
}

func content(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func names(t *testing.T, dir string) string {
	paths, err := filepath.Glob(dir + "/*")
	must(t, err)
	return strings.ReplaceAll(strings.Join(paths, " "), dir+"/", "")
}

func TestLinesCannotBeForged(t *testing.T) {
	f := open(t, t.TempDir(), config.Log{DateFormat: "%d/%m/%Y 1 %T"})
	f.Debug("hidden")
	f.WithTime(time.Date(2030, 2, 3, 4, 5, 6, 7e6, time.UTC)).WithFields(logrus.Fields{"port": "a\nb\x1b\u2028", "z": "x y=1"}).Warn("m\r")
	matches(t, f.stderr.String(), `^03/02/2030 1 04:05:06\.007 \d+ WARNING `+regexp.QuoteMeta(`"m\r" port="a\nb\x1b\u2028" z="x y=1"`)+`\n$`)

	f = open(t, t.TempDir(), config.Log{UseJSON: true, Debug: true})
	f.WithField("port", "a\nb").Debug("m")
	var got struct{ Msg, Port string }
	must(t, json.Unmarshal([]byte(f.stderr.String()), &got))
	matches(t, got.Msg+got.Port, "^ma\nb$")
}

func TestMovedFile(t *testing.T) {
	for _, cfg := range []config.Log{{}, {Rotation: config.Rotation{Watch: true, Type: "size"}}, {Rotation: config.Rotation{Type: "size"}}} {
		cfg.Dir = t.TempDir()
		f, path := open(t, cfg.Dir, cfg), cfg.Dir+"/l2agent.log"
		f.Info("before")
		must(t, os.Rename(path, path+".old"))
		if cfg.Rotation.Type != "" && !cfg.Rotation.Watch {
			must(t, f.Reopen())
		}
		f.Info("after")
		matches(t, content(t, path+".old"), `^.*before\n$`)
		matches(t, content(t, path), `^.*after\n$`)
		matches(t, f.stderr.String(), `^$`)
	}
}

func TestRotation(t *testing.T) {
	dir := t.TempDir()
	f := open(t, dir, config.Log{Dir: dir, File: "a", MaxFileSizeMB: 1, Rotation: config.Rotation{Type: "size", MaxFiles: 2}})
	for _, letter := range []string{"w", "x", "y", "z"} {
		f.Info(strings.Repeat(letter, 600<<10))
	}
	matches(t, names(t, dir), `^a a\.1 a\.2$`)
	matches(t, content(t, dir+"/a.2")[:100], "xxx")

	dir = t.TempDir()
	f = open(t, dir, config.Log{Dir: dir, File: "a", Rotation: config.Rotation{Type: "interval", IntervalType: "days", Interval: 1, MaxFiles: 2}})
	for day := range 4 {
		f.WithTime(time.Date(2200, 1, 1+day, 0, 0, 0, 0, time.UTC)).Info("m")
	}
	matches(t, names(t, dir), `^a a\.2200-01-02 a\.2200-01-03$`)

	friday := time.Date(2030, 2, 1, 12, 0, 0, 0, time.UTC)
	for day, want := range map[int]string{0: "02-05", 4: "02-02", 6: "02-04"} {
		file := logFile{since: friday, cfg: config.Rotation{IntervalType: "weekday", Interval: day}}
		matches(t, file.due().Format(time.DateTime), want+" 00:00:00")
	}
}

func TestFullDisk(t *testing.T) {
	f := open(t, t.TempDir(), config.Log{File: "/dev/full", UseStderr: true})
	f.Info("one")
	f.Info("two")
	matches(t, f.stderr.String(), `^log messages are being dropped: .*no space.*\n.*one\n.*two\n$`)
}

func TestDaemons(t *testing.T) {
	dir := t.TempDir()
	f := open(t, dir, config.Log{UseSyslog: true, UseJournal: true, SyslogFacility: "local0"})
	patterns := map[string]string{
		"syslog":  `^<131>.* l2agent\[\d+\]: m port="a\\nPRIORITY=0"\n$`,
		"journal": `^MESSAGE=m port=.*\nPRIORITY=3\nSYSLOG_FACILITY=16\nSYSLOG_IDENTIFIER=l2agent\nL2AGENT_PORT="a\\nPRIORITY=0"\n$`,
	}
	daemons := map[string]net.PacketConn{}
	for name := range patterns {
		conn, err := net.ListenPacket("unixgram", dir+"/"+name)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		daemons[name] = conn
	}
	f.WithField("port", "a\nPRIORITY=0").Error("m")
	for name, conn := range daemons {
		buf := make([]byte, 1000)
		must(t, conn.SetReadDeadline(time.Now().Add(10*time.Second)))
		n, _, err := conn.ReadFrom(buf)
		must(t, err)
		matches(t, string(buf[:n]), patterns[name])
	}
	// The daemons read no more, which must not hang the caller.
	for range 2000 {
		f.Info("more")
	}
	matches(t, f.stderr.String(), `^(log messages are being dropped: .*\n){2}$`)
}

func TestBadSettings(t *testing.T) {
	for want, cfg := range map[string]config.Log{"%Q is not": {DateFormat: "%Q"}, "create its folder": {File: t.TempDir() + "/no/a"}} {
		if _, _, err := Setup(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
