package agentctl

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

const portSyntax = "a port's id or the start of it, its name, IP or MAC address, instance, interface or ofport"

// completionTimeout is how long a shell may hang for a stuck agent.
const completionTimeout = 2 * time.Second

func bridgeNames(n control.Names) []string { return n.Bridges }
func ownerNames(n control.Names) []string  { return n.Owners }
func tableNames(n control.Names) []string  { return n.Tables }

func portNames(n control.Names) (names []string) {
	for _, p := range n.Ports {
		names = append(names, p.ID, p.Interface)
	}
	return slices.Compact(names)
}

// complete offers names from the agent, or from the switch if no agent is running.
func (s *session) complete(pick func(control.Names) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		if s.locate([]string{l2agent}) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		names, err := control.NewClient(s.socket).Names(ctx)
		if errors.Is(err, control.ErrNoAgent) {
			if sw, err := s.direct(ctx, false); err == nil {
				names = sw.Names()
			}
		}
		// Anyone who can plug a port can name it, and some shells expand what they are offered.
		return slices.DeleteFunc(pick(names), func(name string) bool {
			return !strings.HasPrefix(name, typed) || strings.Trim(name, wordCharacters) != ""
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

const wordCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:"

func (s *session) completeFlags(cmd *cobra.Command, pick func(control.Names) []string, flags ...string) {
	for _, flag := range flags {
		_ = cmd.RegisterFlagCompletionFunc(flag, s.complete(pick)) // It fails only for a flag that does not exist.
	}
}

func firstOnly(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

// addCompletion gives cobra's own command examples, and keeps file names from commands that take none.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.ValidArgsFunction == nil && cmd.Use == cmd.Name() {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		if cmd.Name() == "completion" {
			cmd.Example = "  source <(agentctl completion bash)\n  agentctl completion fish > ~/.config/fish/completions/agentctl.fish"
		}
	}
}
