// Package logging sets up the agent's log from the options of oslo.log.
//
// Once Setup has succeeded, no destination can stop the agent: messages that a full disk or an absent
// syslog daemon cannot take are dropped.
package logging

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// sink gets each message both whole and as a formatted line.
type sink interface {
	write(e *logrus.Entry, line []byte)
	io.Closer
}

// destination is a sink with its level and format.
type destination struct {
	sink
	level     int
	formatter logrus.Formatter
}

// system holds the destinations that are there already.
type system struct {
	stdout, stderr  io.Writer
	syslog, journal string
}

// Outputs hands each message to the log's destinations. It is safe for concurrent use.
type Outputs struct {
	system system

	mu           sync.Mutex
	cfg          config.Log
	destinations []destination
}

// Setup returns a logger that writes where cfg says, or else to standard error.
func Setup(cfg config.Log) (*logrus.Logger, *Outputs, error) {
	return setup(cfg, system{os.Stdout, os.Stderr, "/dev/log", "/run/systemd/journal/socket"})
}

func setup(cfg config.Log, sys system) (*logrus.Logger, *Outputs, error) {
	cfg.Program = cmp.Or(cfg.Program, "l2agent")
	destinations, err := sys.openAll(cfg)
	if err != nil {
		return nil, nil, err
	}
	out := &Outputs{system: sys, cfg: cfg, destinations: destinations}
	log := logrus.New()
	log.SetOutput(io.Discard)
	log.SetFormatter(silent{})
	log.AddHook(out)
	log.SetLevel(Level(cfg))
	return log, out, nil
}

func (s system) openAll(cfg config.Log) (all []destination, err error) {
	for _, h := range cfg.Destinations() {
		d := destination{level: h.Level}
		d.formatter, err = newFormatter(h)
		if err == nil {
			d.sink, err = s.open(h, cfg.Program)
		}
		if err != nil {
			return nil, errors.Join(err, closeAll(all))
		}
		all = append(all, d)
	}
	return all, nil
}

func (s system) open(h config.LogHandler, program string) (sink, error) {
	switch h.Kind {
	case config.LogToFile:
		return openLogFile(h.Address, h.Rotation, s.stderr)
	case config.LogToSyslog, config.LogToRemoteSyslog:
		h.Address = cmp.Or(h.Address, s.syslog)
		return newSyslog(h, program, s.stderr), nil
	case config.LogToJournal:
		h.Address = s.journal
		return newJournal(h, program, s.stderr), nil
	case config.LogToStdout:
		return stream{s.stdout}, nil
	}
	return stream{s.stderr}, nil
}

func closeAll(destinations []destination) (err error) {
	for _, d := range destinations {
		err = errors.Join(err, d.Close())
	}
	return err
}

var pythonLevels = [...]int{
	logrus.PanicLevel: config.LevelCritical, logrus.FatalLevel: config.LevelCritical, logrus.ErrorLevel: config.LevelError,
	logrus.WarnLevel: config.LevelWarning, logrus.InfoLevel: config.LevelInfo, logrus.DebugLevel: config.LevelDebug, logrus.TraceLevel: 0,
}

// Level returns the least level that cfg lets through.
func Level(cfg config.Log) logrus.Level {
	level := logrus.DebugLevel
	for level > logrus.FatalLevel && pythonLevels[level] < cfg.Level() {
		level--
	}
	return level
}

// Reopen opens the log files again, as after logrotate has moved them. After an error the old file stays in use.
func (o *Outputs) Reopen() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, d := range o.destinations {
		if file, ok := d.sink.(*logFile); ok {
			err = errors.Join(err, file.open())
		}
	}
	return err
}

// Reconfigure follows a change to log_config_append or to its file, as oslo.log does. The other options
// for destinations need a restart. After an error the old destinations stay in use.
func (o *Outputs) Reconfigure(cfg config.Log) (changed bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if cfg.ConfigFile == o.cfg.ConfigFile && slices.Equal(cfg.Handlers, o.cfg.Handlers) {
		return false, nil
	}
	cfg.Program = o.cfg.Program
	destinations, err := o.system.openAll(cfg)
	if err != nil {
		return false, err
	}
	_ = closeAll(o.destinations) // Nothing is buffered.
	o.cfg = cfg
	o.destinations = destinations
	return true, nil
}

// Levels is for logrus, which knows Outputs as a hook.
func (*Outputs) Levels() []logrus.Level { return logrus.AllLevels }

// Fire writes a message.
func (o *Outputs) Fire(e *logrus.Entry) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, d := range o.destinations {
		if pythonLevels[e.Level] < d.level {
			continue
		}
		line, err := d.formatter.Format(e)
		if err != nil {
			return err
		}
		d.write(e, line)
	}
	return nil
}

// Close releases the destinations.
func (o *Outputs) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	destinations := o.destinations
	o.destinations = nil
	return closeAll(destinations)
}

// silent spares logrus from formatting for its own output, which is not used.
type silent struct{}

func (silent) Format(*logrus.Entry) ([]byte, error) { return nil, nil }

type stream struct{ w io.Writer }

func (s stream) write(_ *logrus.Entry, line []byte) { _, _ = s.w.Write(line) }
func (stream) Close() error                         { return nil }
