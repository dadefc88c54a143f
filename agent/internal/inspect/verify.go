package inspect

import (
	"context"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/source"
)

// Verify asks the Source's server afresh, and changes nothing.
func (in *Inspector) Verify(ctx context.Context) (control.Verified, error) {
	server, ok := in.Source.(source.Verifier)
	if !ok {
		return control.Verified{}, control.Refusal("this agent has no server to ask")
	}
	found, unchecked, err := server.Verify(ctx)
	if err != nil {
		return control.Verified{}, err
	}
	return control.Verified{Version: 1, Differences: mismatches(found), Unchecked: unchecked}, nil
}

func mismatches(found []source.Difference) []control.Mismatch {
	all := make([]control.Mismatch, len(found))
	for i, d := range found {
		all[i] = control.Mismatch{Kind: d.Kind, ID: d.ID, Item: d.Item, Host: d.Host, Server: d.Server, Ports: d.Ports}
	}
	return all
}
