package agentctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// addHost adds the links, addresses and routes of agentctl's own network namespace.
func (c *collection) addHost(ctx context.Context) {
	_ = c.add(ctx, "host/network.txt", func(ctx context.Context, w io.Writer) (err error) {
		for _, args := range []string{"-details -statistics link", "address", "-4 route show table all", "-6 route show table all", "rule", "neighbour"} {
			_, _ = fmt.Fprintf(w, "$ ip %s\n", args)
			cmd := exec.CommandContext(ctx, "ip", strings.Fields(args)...)
			cmd.Stdout, cmd.Stderr = w, w
			err = errors.Join(err, cmd.Run())
		}
		return err
	})
}

func (c *collection) addEvents(ctx context.Context, agent *control.Client) {
	_ = c.add(ctx, l2agent+"/events.jsonl", func(ctx context.Context, w io.Writer) error {
		history, err := c.readEvents(ctx, agent, control.EventQuery{})
		for _, e := range history {
			_ = printJSONLine(w, e) // A buffer takes all.
		}
		return err
	})
}
