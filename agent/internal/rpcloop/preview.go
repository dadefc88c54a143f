package rpcloop

import (
	"context"

	"github.com/l2agent/l2agent/internal/flowmgr"
)

// BridgePreview is what a dry run would have done to one bridge.
type BridgePreview struct {
	Name string
	flowmgr.Preview
}

// Preview lists the bridges of a dry run, br-int first.
func (l *Loop) Preview(ctx context.Context) ([]BridgePreview, error) {
	var all []BridgePreview
	for _, br := range l.shownBridges() {
		p, err := br.Preview(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, BridgePreview{br.name, p})
	}
	return all, nil
}
