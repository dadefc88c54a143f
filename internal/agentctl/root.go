// Package agentctl holds the commands of the agentctl program.
package agentctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/config"
	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/ovsdb"
	"github.com/l2agent/l2agent/internal/version"
)

// The exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
	exitNoAgent = 3
)

// statePaths are where the socket is looked for when nothing says where it is: Neutron's default, and
// that of the sample configuration.
var statePaths = []string{"/var/lib/neutron", "/var/lib/l2agent"}

// session is one run of the program.
type session struct {
	socket      string
	configFiles []string
	json        bool
	timeout     time.Duration
	db          ovsdb.Options

	// ran is true once the arguments have been accepted.
	ran            bool
	stdout, stderr io.Writer
}

// Run carries out one command and returns the exit code.
func Run(args []string, stdout, stderr io.Writer) int {
	s := &session{stdout: stdout, stderr: stderr}
	root := &cobra.Command{
		Use: "agentctl", Short: "Show what l2agent is doing, and what is on its switch", Version: version.String(),
		SilenceErrors: true, SilenceUsage: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&s.socket, "socket", "", "the agent's control socket (default: "+control.SocketName+" in state_path)")
	flags.StringArrayVar(&s.configFiles, "config-file", nil, "take state_path and ovsdb_connection from the agent's config file; repeatable")
	flags.BoolVar(&s.json, "json", false, "print JSON")
	flags.DurationVar(&s.timeout, "timeout", time.Minute, "how long to wait for an answer")
	root.AddCommand(s.dumpFlows(), s.status(), s.ports(), s.extensions())
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.Execute()
	switch {
	case err == nil:
		return 0
	case !s.ran:
		_, _ = fmt.Fprintf(stderr, "agentctl: %v\nRun \"agentctl --help\" for usage.\n", err)
		return exitUsage
	case errors.Is(err, control.ErrNoAgent):
		_, _ = fmt.Fprintf(stderr, "agentctl: %v; if it runs with another state_path, give --socket or --config-file\n", err)
		return exitNoAgent
	default:
		_, _ = fmt.Fprintf(stderr, "agentctl: %v\n", err)
		return exitFailure
	}
}

// action makes a command's body out of f.
func (s *session) action(f func(context.Context, *control.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s.ran = true
		if err := s.locate(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), s.timeout)
		defer cancel()
		return f(ctx, control.NewClient(s.socket), args)
	}
}

// locate finds the agent's socket and the switch's.
func (s *session) locate() error {
	s.db.RunDir = cmp.Or(os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch")
	endpoint := "unix:" + filepath.Join(s.db.RunDir, "db.sock")
	candidates := statePaths
	if path := os.Getenv("OS_DEFAULT__STATE_PATH"); path != "" {
		candidates = []string{path}
	}
	if len(s.configFiles) > 0 {
		var args []string
		for _, file := range s.configFiles {
			if _, err := os.Stat(file); err != nil {
				return err
			}
			args = append(args, "--config-file", file)
		}
		// A fault in some other option is no reason to keep an operator from the switch.
		cfg, err := config.Load(args, os.Environ())
		if cfg == nil || cfg.StatePath == "" {
			return err
		}
		candidates, endpoint = []string{cfg.StatePath}, cmp.Or(cfg.OVS.OVSDBConnection, endpoint)
		s.db.TLS, _ = cfg.OVS.TLS() // Without it, connecting fails and says so.
	}
	s.db.Endpoint = cmp.Or(s.db.Endpoint, endpoint)

	for _, dir := range candidates {
		path := filepath.Join(dir, control.SocketName)
		if _, err := os.Stat(path); s.socket == "" && err == nil {
			s.socket = path
		}
	}
	s.socket = cmp.Or(s.socket, filepath.Join(candidates[0], control.SocketName))
	return nil
}
