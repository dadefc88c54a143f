// Package agent is the L2 agent as a function, so that a build of your own can carry your extensions:
//
//	func main() {
//		agent.Main(append(bundled.Definitions(), dscp.New)...)
//	}
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/rpcloop"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/config"
	"github.com/l2agent/l2agent/internal/logging"
	"github.com/l2agent/l2agent/internal/version"
)

const (
	exitFailure = 1
	exitConfig  = 2
)

// gcPercent is below Go's 100, as the heap is mostly flows that stay, and the memory is taken from guests.
const gcPercent = 60

// Main runs the agent with the process's arguments and environment, and exits the process: with 0 after
// SIGTERM or SIGINT, which leave all flows in place, with 2 for a fault in the configuration, and with 1
// for any other. The definitions are the extensions that [agent] extensions may name.
func Main(definitions ...extensions.Definition) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(command(ctx, os.Args[1:], definitions))
}

func command(ctx context.Context, args []string, definitions []extensions.Definition) int {
	cfg, err := config.Load(args, os.Environ())
	switch {
	case errors.Is(err, config.ErrHelp):
		fmt.Print(config.Usage)
		return 0
	case errors.Is(err, config.ErrVersion):
		fmt.Println("l2agent", version.String())
		return 0
	case cfg == nil:
		return refuse(err)
	}
	enabled, extErr := extmgr.Load(cfg, definitions, rpcloop.CoreOwners)
	err = errors.Join(err, extErr)
	if cfg.CheckConfig {
		cfg.Report(os.Stdout)
	} else if err != nil {
		for _, warning := range cfg.Warnings {
			fmt.Fprintln(os.Stderr, "l2agent: warning:", warning)
		}
	}
	if err != nil {
		return refuse(err)
	}

	// The Source checks its own settings, and connects to nothing yet.
	logger := logrus.New()
	var closer io.Closer
	if !cfg.CheckConfig {
		if logger, closer, err = logging.Setup(cfg.Log); err != nil {
			return refuse(err)
		}
		defer func() { _ = closer.Close() }()
	}
	log := logrus.NewEntry(logger)
	source, err := newSource(cfg, log)
	if err != nil {
		return refuse(err)
	}
	if cfg.CheckConfig {
		return 0
	}
	defer reopenOnHangup(closer, log)()
	for _, warning := range cfg.Warnings {
		log.WithField("problem", warning).Warn("check the configuration")
	}

	if err := run(ctx, cfg, source, enabled, log); err != nil {
		log.WithError(err).Error("the agent cannot go on")
		if logsElsewhere(cfg.Log) {
			fmt.Fprintln(os.Stderr, "l2agent:", err)
		}
		return exitFailure
	}
	log.Info("stopped; the flows stay in place")
	return 0
}

func refuse(err error) int {
	fmt.Fprintln(os.Stderr, "l2agent:", err)
	return exitConfig
}

// logsElsewhere reports whether whoever started the agent would not see its log.
func logsElsewhere(l config.Log) bool {
	return !l.UseStderr && (l.File != "" || l.Dir != "" || l.UseSyslog || l.UseJournal)
}

// reopenOnHangup serves logrotate, and keeps SIGHUP from ending the process.
func reopenOnHangup(logs io.Closer, log *logrus.Entry) (stop func()) {
	hangups, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		defer close(done)
		for range hangups {
			if err := logging.Reopen(logs); err != nil {
				log.WithError(err).Error("cannot reopen the log file")
			}
		}
	}()
	return func() {
		signal.Stop(hangups)
		close(hangups)
		<-done
	}
}
