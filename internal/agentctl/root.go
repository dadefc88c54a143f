// Package agentctl holds the commands of the agentctl program.
//
// Each command has a file, cmd_NAME.go, and a line in commands.go, which says how to add one.
package agentctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/version"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// The exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
	exitNoAgent = 3
	exitNo      = 4
	exitRefused = 5
)

const exitCodes = `Exit codes:
  0  done, and the answer is yes
  1  failed
  2  wrong usage
  3  no agent is running
  4  the answer is no: not ready, not ACTIVE, dropped, or there are differences
  5  refused, as it would do harm or have no effect`

// errNo ends a command that has printed its answer, when that answer is no.
var errNo = errors.New("the answer is no")

// answer returns what ends a command whose answer has been printed, or has failed to be.
func answer(yes bool, printErr error) error {
	if printErr == nil && !yes {
		return errNo
	}
	return printErr
}

// session is one run of the program.
type session struct {
	socket      string
	daemon      string
	configFiles []string
	json        bool
	colour      choice
	timeout     time.Duration
	db          vswitch.Options
	// dbGiven is true if the user has said where the database is.
	dbGiven bool

	// ran is true once the arguments have been accepted.
	ran            bool
	lastRemark     string
	stdout, stderr io.Writer
}

// Command returns the tree of commands, to make manual pages and completion scripts from.
func Command() *cobra.Command { return (&session{stdout: io.Discard, stderr: io.Discard}).root() }

func (s *session) root() *cobra.Command {
	root := &cobra.Command{
		Use: "agentctl", Short: "Show what l2agent is doing, and what is on its switch", Version: version.String(),
		Long:          "Show what l2agent is doing, and what is on its switch.\n\n" + exitCodes,
		Example:       "  agentctl status\n  agentctl trace --from web1 --to db1 --tcp 5432\n  agentctl dump-flows br-int --port web1",
		SilenceErrors: true, SilenceUsage: true, DisableAutoGenTag: true,
	}
	root.SetOut(s.stdout)
	root.SetErr(s.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&s.socket, "socket", "", "the daemon's control socket (default: NAME.sock in state_path)")
	flags.StringVar(&s.daemon, "daemon", "", "which to ask if several are running: "+strings.Join(daemons, ", "))
	flags.StringArrayVar(&s.configFiles, "config-file", nil, "take state_path and ovsdb_connection from the agent's config file; repeatable")
	flags.BoolVar(&s.json, "json", false, "print JSON")
	s.colour.bind(root, flags, "color", "when to use colour; auto is on a terminal, unless NO_COLOR is set", "auto", "always", "never")
	flags.StringVar(&s.db.Endpoint, "ovsdb", "", "the switch's database, for when no agent is running (default: db.sock in $OVS_RUNDIR)")
	flags.DurationVar(&s.timeout, "timeout", time.Minute, "how long to wait for an answer")
	_ = root.RegisterFlagCompletionFunc("daemon", cobra.FixedCompletions(daemons, cobra.ShellCompDirectiveNoFileComp))
	for _, command := range commands {
		root.AddCommand(command(s))
	}
	addCompletion(root)
	return root
}

// Run carries out one command and returns the exit code.
func Run(args []string, stdout, stderr io.Writer) int {
	s := &session{stdout: stdout, stderr: stderr}
	root := s.root()
	root.SetArgs(args)

	cmd, err := root.ExecuteC()
	_, refused := errors.AsType[control.Refusal](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNo):
		return exitNo
	case refused:
		_, _ = fmt.Fprintf(stderr, "agentctl: refused: %s\n", table.Printable(err.Error()))
		return exitRefused
	case !s.ran:
		_, _ = fmt.Fprintf(stderr, "agentctl: %v\nRun \"%s --help\" for usage.\n", err, cmd.CommandPath())
		return exitUsage
	case errors.Is(err, control.ErrNoAgent):
		_, _ = fmt.Fprintf(stderr, "agentctl: %v; if it runs with another state_path, give --socket or --config-file\n", err)
		return exitNoAgent
	case errors.Is(err, context.DeadlineExceeded):
		_, _ = fmt.Fprintf(stderr, "agentctl: %s; it waited for --timeout %s\n", table.Printable(err.Error()), s.timeout)
		return exitFailure
	default:
		_, _ = fmt.Fprintf(stderr, "agentctl: %s\n", table.Printable(err.Error()))
		return exitFailure
	}
}
