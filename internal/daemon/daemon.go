// Package daemon is the process around l2agent, ovnagent and ovnmonitor: exit codes, signals, the log, the
// talk with systemd, the control socket, and metrics and health. A Process is safe for concurrent use.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/logging"
	"github.com/l2agent/l2agent/internal/daemon/version"
)

const (
	exitFailure = 1
	exitConfig  = 2
	exitUnsafe  = 3
)

// gcPercent is below Go's 100, as the heap is mostly state that stays, and the memory is taken from guests.
const gcPercent = 60

// Program describes a daemon.
type Program struct {
	// Name starts its errors and its metrics' names. Its control socket is NAME.sock in state_path.
	Name string
	// Usage is the text for --help.
	Usage string
	// Load reads the configuration, with the contract of config.Load. It is called again at each SIGHUP.
	Load func(args, environ []string) (*config.Config, error)
	// Sections, if set, reads further options, such as the extensions'. It is called once, also on a
	// configuration with faults, so that all are reported together.
	Sections func(*config.Config) error
	// Files, if set, reads the files that the service follows as it runs. It is called for --check-config and
	// --dry-run, once the options are known to be good.
	Files func(*config.Config) error
	// New builds the service and connects to nothing, as --check-config calls it too. Its error is a fault
	// in the configuration.
	New func(*Process) (Service, error)
	// StopMessage is the last message after a clean stop. It defaults to "stopped".
	StopMessage string
}

// Service is what a daemon is for.
type Service interface {
	// Run works until ctx ends. What it returns after that is ignored.
	Run(ctx context.Context) error
	// Health is called from any goroutine, every second or so, also before Run. It must be cheap and
	// wait for no peer. If it blocks, the process counts as stuck.
	Health() Health
}

// Main runs a program with the process's arguments and environment, and exits the process: with 0 after
// SIGTERM or SIGINT, with 2 for a fault in the configuration, and with 1 for any other.
func Main(program Program) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	// Go's own default, which it drops for a program that has file capabilities: a panic would not say where.
	debug.SetTraceback("single")
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(program.Command(ctx, os.Args[1:], os.Environ()))
}

// Command is Main for a caller that has its own context, and returns the exit code.
func (program Program) Command(ctx context.Context, args, environ []string) int {
	// A SIGHUP that comes early must not end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	cfg, err := program.Load(args, environ)
	switch {
	case errors.Is(err, config.ErrHelp):
		fmt.Print(program.Usage)
		return 0
	case errors.Is(err, config.ErrVersion):
		fmt.Println(program.Name, version.String())
		return 0
	case cfg == nil:
		if bad, ok := errors.AsType[*config.ArgumentError](err); ok && bad.Asked.Checking() {
			return program.conclude(program.newReport(bad.Asked), bad.Asked, err)
		}
		return program.refuse(err)
	case cfg.Checking():
		return program.check(ctx, cfg, err)
	}
	if err := program.readSections(cfg, err); err != nil {
		for _, warning := range cfg.Warnings {
			fmt.Fprintf(os.Stderr, "%s: warning: %s\n", program.Name, warning)
		}
		return program.refuse(err)
	}

	// Go would end the process once the reader of a log on standard output or error has gone.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	logger, logs, err := logging.Setup(cfg.Log)
	if err != nil {
		return program.refuse(err)
	}
	defer func() { _ = logs.Close() }()
	p := newProcess(program.Name, cfg)
	p.Log = logrus.NewEntry(logger)
	p.service, err = program.New(p)
	if err != nil {
		return program.refuse(err)
	}
	for _, warning := range cfg.Warnings {
		p.Log.WithField("problem", warning).Warn("check the configuration")
	}

	p.Log.WithFields(logrus.Fields{"version": version.String(), "host": cfg.Host}).Info("starting")
	if err := p.run(ctx, hangups, func() { program.reload(args, environ, logs, p.Log) }); err != nil {
		p.Log.WithError(err).Error("cannot go on")
		if logsElsewhere(cfg.Log) {
			fmt.Fprintf(os.Stderr, "%s: %v\n", program.Name, err)
		}
		return exitFailure
	}
	if program.StopMessage == "" {
		program.StopMessage = "stopped"
	}
	p.Log.Info(program.StopMessage)
	return 0
}

// readSections reads the rest of the options, and returns their faults along with those of Load.
func (program Program) readSections(cfg *config.Config, faults error) error {
	if program.Sections == nil {
		return faults
	}
	return errors.Join(faults, program.Sections(cfg))
}

func (program Program) refuse(err error) int {
	fmt.Fprintf(os.Stderr, "%s: %v\n", program.Name, err)
	return exitConfig
}

// reload serves logrotate, and takes the log's level and log_config_append from the configuration as it is now.
func (program Program) reload(args, environ []string, logs *logging.Outputs, log *logrus.Entry) {
	if err := logs.Reopen(); err != nil {
		log.WithError(err).Error("cannot reopen the log file")
	}
	cfg, err := program.Load(args, environ)
	if err != nil {
		log.WithError(err).Error("the configuration has faults; the log level stays as it is")
		return
	}
	changed, err := logs.Reconfigure(cfg.Log)
	if err != nil {
		log.WithError(err).Error("cannot follow log_config_append; the log stays as it is")
		return
	}
	if level := logging.Level(cfg.Log); level != log.Logger.GetLevel() {
		log.Logger.SetLevel(level)
		log.WithField("debug", level == logrus.DebugLevel).Info("log level changed")
	}
	if !changed {
		return
	}
	log.Info("log handlers changed")
	for _, warning := range cfg.Warnings {
		if strings.HasPrefix(warning, cfg.Log.ConfigFile+":") {
			log.WithField("problem", warning).Warn("check the configuration")
		}
	}
}

// logsElsewhere reports whether whoever started the program would not see an error in its log.
func logsElsewhere(l config.Log) bool {
	return !slices.ContainsFunc(l.Destinations(), func(h config.LogHandler) bool {
		return h.Kind == config.LogToStderr && h.Level <= config.LevelError
	})
}
