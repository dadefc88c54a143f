package agentctl

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/agentctl/scaffold"
	"github.com/l2agent/l2agent/internal/daemon/version"
)

func (s *session) newExtension() *cobra.Command {
	var opts scaffold.Options
	cmd := &cobra.Command{
		Use: "new-extension NAME", Short: "Write a Go module with an extension, its test, and an agent that carries it",
		Long: "Write a Go module in ./NAME: an extension, its test, and a program that is the agent with it.\n\n" +
			"The module requires the version of l2agent that this agentctl was built from. l2agent is not published,\n" +
			"so unless your Go setup can fetch that version, give a checkout. No agent needs to be running.",
		Example: "  agentctl new-extension no_mail --checkout ~/src/l2agent\n  cd no_mail && go mod tidy && go test ./...",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, args []string) error {
			opts.Name, opts.Versions = args[0], []string{version.Module(), version.Version}
			if err := opts.CheckNames(); err != nil {
				return err
			}
			s.ran = true
			m, err := scaffold.Write(".", opts)
			if err != nil {
				return err
			}
			if s.json {
				return printJSON(s.stdout, m)
			}
			text := fmt.Sprintf("Wrote the extension %s. Next:\n\n  cd %s\n  go mod tidy\n  go test ./...\n", m.Extension, m.Dir)
			if m.Checkout == "" {
				text += fmt.Sprintf("\nIf \"go mod tidy\" cannot get l2agent %s, take it from a checkout:\n\n  go mod edit -replace %s=/path/to/checkout\n",
					m.Version, scaffold.AgentModule)
			}
			_, err = fmt.Fprint(s.stdout, text)
			return err
		},
	}
	cmd.Flags().StringVar(&opts.Checkout, "checkout", "", "build against the l2agent source in this folder")
	cmd.Flags().StringVar(&opts.Module, "module", "", "the new module's path (default: example.com/NAME)")
	_ = cmd.MarkFlagDirname("checkout") // The flag is there.
	return cmd
}
