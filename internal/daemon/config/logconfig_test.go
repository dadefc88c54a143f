package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

// oneHandler ends in the section of the only handler, whose first option is on line 7.
const oneHandler = "[loggers]\nkeys = root\n[logger_root]\nlevel = INFO\nhandlers = h\n[handler_h]\n"

func loadLogConfig(t *testing.T, text string) (*Config, error) {
	t.Helper()
	return loadText(t, "[DEFAULT]\ndebug = true\nlog_config_append = "+put(t, t.TempDir()+"/logging.conf", text))
}

func TestLogHandlers(t *testing.T) {
	for text, want := range map[string]LogHandler{
		"class = StreamHandler": {Kind: LogToStderr},
		"class = logging.StreamHandler\nargs = (sys.stdout,) # it's c":                 {Kind: LogToStdout},
		"class: oslo_log.handlers.ColorHandler\nkwargs: {'stream': sys.stdout}":        {Kind: LogToStdout},
		"class = handlers.WatchedFileHandler\nargs = (\"/l/a, b.log\",\n  'a')":        {Kind: LogToFile, Address: "/l/a, b.log"},
		"class = FileHandler\nargs = ('%(dir)s/100%%',)\n[DEFAULT]\ndir = /l":          {Kind: LogToFile, Address: "/l/100%"},
		"class = handlers.RotatingFileHandler\nargs = ('/l', 'a', 2 * 1024 * 1024, 5)": {Kind: LogToFile, Address: "/l", Rotation: Rotation{Type: "size", MaxBytes: 2 << 20, MaxFiles: 5}},
		"class = handlers.TimedRotatingFileHandler\nargs = ('/l', 'W6')\nkwargs = {'backupCount': 3, 'encoding': None}": {
			Kind: LogToFile, Address: "/l", Rotation: Rotation{Type: "interval", IntervalType: "weekday", Interval: 6, MaxFiles: 3},
		},
		"class = handlers.SysLogHandler\nargs = ('/dev/log', handlers.SysLogHandler.LOG_LOCAL2)":         {Kind: LogToSyslog, Address: "/dev/log", Facility: 18},
		"class = handlers.SysLogHandler\nargs = (('2001:db8::1', handlers.SYSLOG_UDP_PORT), 'daemon')":   {Kind: LogToRemoteSyslog, Address: "[2001:db8::1]:514", Facility: 3},
		"class = oslo_log.handlers.OSSysLogHandler\nargs = (128,)":                                       {Kind: LogToSyslog, Facility: 16},
		"class = oslo_log.handlers.OSJournalHandler\nargs = ()":                                          {Kind: LogToJournal, Facility: 1},
		"class = StreamHandler\nformatter = f\n[formatter_f]\nclass = oslo_log.formatters.JSONFormatter": {JSON: true},
		"class = StreamHandler\nformatter = f\n[formatter_f]\ndatefmt = %T":                              {DateFormat: "%T"},
	} {
		want.Level = LevelInfo
		for _, saved := range []string{oneHandler + text, "\ufeff" + strings.ReplaceAll(oneHandler+text, "\n", "\r\n")} {
			c, err := loadLogConfig(t, saved)
			must(t, err)
			equal(t, c.Log.Destinations(), []LogHandler{want})
			equal(t, c.Warnings, nil)
			equal(t, testlab.CountLines(report(c), "debug = true: no effect", "log_config_append"), 1)
		}
	}
}

func TestWhatALogConfigAsksInVainIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"class = fluent.handler.FluentHandler\nargs = ('hunter2',)":                          `:7: [handler_h] class cannot be honoured: nothing is sent to "fluent.handler.FluentHandler"`,
		"class = FileHandler\nargs = (__import__('os').getenv('hunter2'),)":                  ":8: [handler_h] args cannot be honoured, so the handler is left out: it is code",
		"class = FileHandler\nargs = ('hunter2' + '.log',)":                                  ":5: [logger_root] handlers leaves no handler that can be honoured",
		"class = handlers.SysLogHandler\nargs = (('h', 1), 1, handlers.socket.SOCK_STREAM)":  "only by UDP",
		"class = FileHandler\nargs = ('/l', 'w')":                                            "not emptied",
		"class = handlers.TimedRotatingFileHandler\nkwargs = {'filename': 'l', 'utc': True}": "without utc",
		"class = StreamHandler\nformatter = f\n[formatter_f]\nformat = %(message)s":          ":10: [formatter_f] format cannot be honoured",
		"class = StreamHandler\nformatter = f\n[formatter_f]\ndatefmt = %f":                  ":10: [formatter_f] datefmt cannot be honoured",
		"class = StreamHandler\n[loggers]\nkeys = a\n[logger_a]\nqualname = neutron.agent":   ":11: [logger_a] qualname cannot be honoured",
	} {
		c, err := loadLogConfig(t, oneHandler+text)
		must(t, err)
		if got := strings.Join(c.Warnings, "\n"); !strings.Contains(got, want) || strings.Contains(got, "hunter2") || len(c.Log.Handlers) != 1 {
			t.Errorf("%q: got %q and %v, want %q and a handler", text, got, c.Log.Handlers, want)
		}
	}
	c, err := loadLogConfig(t, oneHandler+"class = logging.NullHandler")
	must(t, err)
	equal(t, testlab.CountLines(strings.Join(c.Warnings, "\n"), ":5:", "discards all messages"), 1)

	c, err = loadLogConfig(t, "[logger_root]\nlevel = INFO\nhandler = h\n[handler_h]\nclass = StreamHandler")
	must(t, err)
	equal(t, testlab.CountLines(strings.Join(c.Warnings, "\n"), "[logger_root] handlers names no handler"), 1)
}

func TestAMissingLogConfigIsAFault(t *testing.T) {
	_, err := loadText(t, "[DEFAULT]\nlog_config_append = "+t.TempDir()+"/logging.conf")
	equal(t, testlab.CountLines(fmt.Sprint(err), "log_config_append", "logging.conf: no such file", "remove this option"), 1)
}

func TestBadLogConfigs(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 ":1: there is no [logger_root]",
		"version: 1\nhandlers:":            ":1: an option comes before",
		oneHandler:                         `:5: [logger_root] handlers: "handler_h" has no class`,
		"[logger_root]\nhandlers=x":        `:2: [logger_root] handlers: there is no section "handler_x"`,
		"[logger_root]\nlevel=LOUD":        `:2: [logger_root] level: "LOUD" is not one of`,
		oneHandler + "class = FileHandler": ":7: [handler_h] class: the file's name must come first",
		oneHandler + "class = FileHandler\nargs = ('hunter2,)":                         ":8: [handler_h] args: a bracket or quote is not closed",
		oneHandler + "class = FileHandler\nargs = ('hunter2',":                         ":8: [handler_h] args: a bracket or quote is not closed",
		oneHandler + "class = StreamHandler\nargs = (sys.stdout, 'hunter2')":           ":8: [handler_h] args: the class takes only stream",
		oneHandler + "class = handlers.RotatingFileHandler\nargs = ('l', 'a', 'many')": ":8: [handler_h] args: maxBytes must be a whole number",
		oneHandler + "class = handlers.SysLogHandler\nargs = (('h', 70000),)":          ":8: [handler_h] args: write the address like",
		oneHandler + "class = StreamHandler\nformatter = f":                            `:8: [handler_h] formatter: there is no section "formatter_f"`,
	} {
		c, err := loadLogConfig(t, text)
		if got := fmt.Sprint(err); !strings.Contains(got, "logging.conf"+want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
		equal(t, testlab.CountLines(report(c), "log_config_append", "REFUSED"), 1)
	}
}

func TestEveryProgramTakesALogConfig(t *testing.T) {
	path := put(t, t.TempDir()+"/logging.conf", "[loggers]\nkeys = root, n\n[logger_root]\n[logger_n]\nqualname = neutron\nlevel = ERROR\nhandlers = h\n[handler_h]\nclass = StreamHandler")
	for _, p := range []*Program{L2Agent, OVNAgent, OVNMonitor} {
		c, _ := p.load([]string{"--log-config-append", path}, nil, testMachine)
		equal(t, c.Log.Destinations(), []LogHandler{{Kind: LogToStderr, Level: LevelError}})
	}
}

func FuzzLogConfig(f *testing.F) {
	f.Add([]byte(oneHandler + "class = handlers.SysLogHandler\nargs = (('%(h)s', 2*257), 'user')\nkwargs = {'socktype': None}\nh = x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c := &Config{Log: Log{ConfigFile: "logging.conf"}}
		err := c.parseLogConfig(L2Agent.logger, data)
		if err == nil && len(c.Log.Handlers)+len(c.Warnings) == 0 {
			t.Fatal("the log goes nowhere, and nothing says so")
		}
	})
}
