package agentctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// commands lists them all. Help, manual pages and shell completion follow from this list.
// CONTRIBUTING.md says how to add one.
var commands = []func(*session) *cobra.Command{
	(*session).agents,
	(*session).bundle,
	(*session).chassis,
	(*session).diff,
	(*session).doctor,
	(*session).drops,
	(*session).dumpFlows,
	(*session).events,
	(*session).extensions,
	(*session).newExtension,
	(*session).pipeline,
	(*session).ports,
	(*session).purge,
	(*session).resync,
	(*session).status,
	(*session).trace,
	(*session).verify,
}

// body is what a command does, given a client for its daemon and its arguments.
type body func(context.Context, *control.Client, []string) error

// bodies holds a command's body for each daemon that can answer it.
type bodies map[string]body

// action makes a command of the L2 agent out of f.
func (s *session) action(f body) func(*cobra.Command, []string) error {
	return s.actionOn(bodies{l2agent: f})
}

// actionOn makes a command that goes to the first of these daemons that is running, within --timeout.
func (s *session) actionOn(byDaemon bodies) func(*cobra.Command, []string) error {
	able := slices.DeleteFunc(slices.Clone(daemons), func(name string) bool { return byDaemon[name] == nil })
	return func(cmd *cobra.Command, args []string) error {
		if s.daemon != "" && !slices.Contains(able, s.daemon) {
			return fmt.Errorf("--daemon %q: %s is a command of %s", s.daemon, cmd.Name(), strings.Join(able, ", "))
		}
		if named := daemonOf(s.socket); s.daemon == "" && slices.Contains(daemons, named) && !slices.Contains(able, named) {
			return fmt.Errorf("--socket is that of %s, and %s is a command of %s", named, cmd.Name(), strings.Join(able, ", "))
		}
		if s.timeout <= 0 {
			return errors.New("--timeout must be above zero, such as 10s")
		}
		s.ran = true
		if err := s.locate(able); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), s.timeout)
		defer cancel()
		return byDaemon[s.daemon](ctx, control.NewClient(s.socket), args)
	}
}
