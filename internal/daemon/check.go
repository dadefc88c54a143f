package daemon

import (
	"context"
	"fmt"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/audit"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/logging"
	"github.com/l2agent/l2agent/internal/daemon/version"
)

// DryRunner is the Service of a program that takes --dry-run.
type DryRunner interface {
	// DryRun is called in the place of Run, and adds to the report what Run would change.
	DryRun(ctx context.Context, report *audit.Report) error
}

var exitCodes = map[audit.Verdict]int{audit.Failed: exitFailure, audit.Refused: exitConfig, audit.Unsafe: exitUnsafe}

// check carries out --check-config or --dry-run, and returns the exit code. It opens no socket of the
// process's own, as a running agent has them. faults are those of Load.
func (program Program) check(ctx context.Context, cfg *config.Config, faults error) int {
	var failure error
	if cfg.DryRun {
		// This keeps it away from the state folder of the agent that is running.
		scratch, err := os.MkdirTemp("", "dry-run")
		if err != nil {
			failure = fmt.Errorf("%w; set TMPDIR to a folder that the agent may write to", err)
		}
		defer func() { _ = os.RemoveAll(scratch) }()
		cfg.StatePath = scratch
	}
	service, faults := program.prepareCheck(cfg, faults)
	report := program.newReport(cfg)
	if cfg.DryRun && faults == nil && failure == nil {
		failure = service.(DryRunner).DryRun(ctx, report)
	}
	report.AddError(audit.Error, failure)
	code := program.conclude(report, cfg, faults)
	if failure != nil {
		fmt.Fprintf(os.Stderr, "%s: dry run: %v\n", program.Name, failure)
	}
	return code
}

// prepareCheck goes as far towards a start as the faults allow.
func (program Program) prepareCheck(cfg *config.Config, faults error) (Service, error) {
	faults = program.readSections(cfg, faults)
	if faults == nil && program.Files != nil {
		faults = program.Files(cfg)
	}
	if faults != nil {
		return nil, faults
	}
	// The log of the agent that is running is left alone, and standard error needs no closing.
	logger, _, err := logging.Setup(config.Log{Debug: cfg.Log.Debug, UseJSON: cfg.Log.UseJSON, DateFormat: cfg.Log.DateFormat})
	if err != nil {
		return nil, err
	}
	if !cfg.Log.Debug {
		logger.SetLevel(logrus.WarnLevel) // "port wired" would be untrue.
	}
	p := newProcess(program.Name, cfg)
	p.Log = logrus.NewEntry(logger)
	p.service, err = program.New(p)
	return p.service, err
}

// newReport holds what the configuration says by itself.
func (program Program) newReport(cfg *config.Config) *audit.Report {
	report := audit.New(program.Name, version.String(), cfg.Host, audit.DryRun)
	if !cfg.DryRun {
		report.Check = audit.CheckConfig
		report.Options = cfg.Options()
	}
	for _, warning := range cfg.Warnings {
		report.Add(audit.Finding{Kind: audit.Warning, Message: warning})
	}
	for _, d := range cfg.Differences {
		if !d.Harmless {
			report.Add(audit.Finding{Kind: audit.Difference, Option: d.Option, Message: d.Message})
		} else if !cfg.DryRun {
			report.Notes = append(report.Notes, d.Message)
		}
	}
	return report
}

// conclude prints the report, and returns the exit code. Faults go to standard error too, as they do at a start.
func (program Program) conclude(report *audit.Report, cfg *config.Config, faults error) int {
	report.AddError(audit.Fault, faults)
	write := report.WriteText
	if cfg.JSON {
		write = report.WriteJSON
	}
	err := write(os.Stdout)
	if faults != nil {
		return program.refuse(faults)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: cannot write the report: %v\n", program.Name, err)
		return exitFailure
	}
	return exitCodes[report.Verdict]
}
