// Package logging sets up the agent's log from the options of oslo.log.
//
// Once Setup has succeeded, no destination can stop the agent: messages that a full disk or an absent
// syslog daemon cannot take are dropped.
package logging

import (
	"io"
	"os"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// sink is a destination. It gets each message both whole and as a formatted line.
type sink interface {
	write(e *logrus.Entry, line []byte)
	io.Closer
}

// outputs hands each message to all sinks.
type outputs struct {
	mu        sync.Mutex
	formatter logrus.Formatter
	sinks     []sink
	file      *logFile
}

// Setup returns a logger that writes where cfg says, or else to standard error.
// The closer releases the destinations, and can be passed to Reopen.
func Setup(cfg config.Log) (*logrus.Logger, io.Closer, error) {
	return setup(cfg, os.Stderr, "/dev/log", "/run/systemd/journal/socket")
}

func setup(cfg config.Log, stderr io.Writer, syslogPath, journalPath string) (*logrus.Logger, io.Closer, error) {
	if cfg.Program == "" {
		cfg.Program = "l2agent"
	}
	out := &outputs{formatter: &logrus.JSONFormatter{TimestampFormat: "2006-01-02T15:04:05.000Z07:00"}}
	if !cfg.UseJSON {
		text, err := newTextFormatter(cfg.DateFormat)
		if err != nil {
			return nil, nil, err
		}
		out.formatter = text
	}
	if path := cfg.Path(); path != "" {
		file, err := openLogFile(path, cfg, stderr)
		if err != nil {
			return nil, nil, err
		}
		out.file = file
		out.sinks = append(out.sinks, file)
	}
	if cfg.UseSyslog {
		out.sinks = append(out.sinks, newSyslog(syslogPath, cfg, stderr))
	}
	if cfg.UseJournal {
		out.sinks = append(out.sinks, newJournal(journalPath, cfg, stderr))
	}
	if cfg.UseStderr || len(out.sinks) == 0 {
		out.sinks = append(out.sinks, stream{stderr})
	}

	log := logrus.New()
	log.SetOutput(io.Discard)
	log.SetFormatter(silent{})
	log.AddHook(out)
	log.SetLevel(Level(cfg))
	return log, out, nil
}

// Level returns the least level that cfg lets through.
func Level(cfg config.Log) logrus.Level {
	if cfg.Debug {
		return logrus.DebugLevel
	}
	return logrus.InfoLevel
}

// Reopen opens the log file again, as after logrotate has moved it. It takes the closer from Setup.
// After an error the old file stays in use.
func Reopen(closer io.Closer) error {
	out, ok := closer.(*outputs)
	if !ok {
		return nil
	}
	out.mu.Lock()
	defer out.mu.Unlock()
	if out.file == nil {
		return nil
	}
	return out.file.open()
}

func (*outputs) Levels() []logrus.Level { return logrus.AllLevels }

func (o *outputs) Fire(e *logrus.Entry) error {
	line, err := o.formatter.Format(e)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range o.sinks {
		s.write(e, line)
	}
	return nil
}

func (o *outputs) Close() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range o.sinks {
		if closeErr := s.Close(); err == nil {
			err = closeErr
		}
	}
	o.sinks, o.file = nil, nil
	return err
}

// silent spares logrus from formatting for its own output, which is not used.
type silent struct{}

func (silent) Format(*logrus.Entry) ([]byte, error) { return nil, nil }

type stream struct{ w io.Writer }

func (s stream) write(_ *logrus.Entry, line []byte) { _, _ = s.w.Write(line) }
func (stream) Close() error                         { return nil }
