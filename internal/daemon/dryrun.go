package daemon

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// DryRunner is the Service of a program that takes --dry-run.
type DryRunner interface {
	// DryRun is called in the place of Run, and writes what Run would change. safe is false if that
	// needs the operator's attention.
	DryRun(ctx context.Context, report io.Writer) (safe bool, err error)
}

// isolate keeps a dry run away from the log and the state folder of the agent that is running.
func isolate(cfg *config.Config) (release func(), err error) {
	cfg.Log = config.Log{Debug: cfg.Log.Debug, UseJSON: cfg.Log.UseJSON, DateFormat: cfg.Log.DateFormat}
	cfg.StatePath, err = os.MkdirTemp("", "dry-run")
	return func() { _ = os.RemoveAll(cfg.StatePath) }, err
}

// dryRun opens no socket of the process's own, as a running agent has them, and returns the exit code.
func (p *Process) dryRun(ctx context.Context) int {
	if !p.Config.Log.Debug {
		p.Log.Logger.SetLevel(logrus.WarnLevel) // "port wired" would be untrue.
	}
	safe, err := p.service.(DryRunner).DryRun(ctx, os.Stdout)
	switch {
	case err != nil:
		fmt.Fprintf(os.Stderr, "%s: dry run: %v\n", p.name, err)
		return exitFailure
	case !safe:
		return exitUnsafe
	}
	return 0
}
