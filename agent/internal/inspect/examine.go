package inspect

import (
	"context"
	"time"

	"github.com/l2agent/l2agent/agent/internal/inspect/doctor"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// Examine looks for the causes of outages, given the agent's whole status.
func (in *Inspector) Examine(ctx context.Context, status control.Status) control.Diagnosis {
	host := doctor.Host{Config: in.Config, Status: status, Switch: in.explainer(), Source: in.Source, Physical: in.physicalBridges()}
	host.Links, host.LinksErr = in.links(ctx)
	for _, p := range in.Ports() {
		port := doctor.Port{Port: p, Binding: in.Source.Port(p.ID)}
		if detail, _ := in.State.portDetail(p.ID); len(detail.Steps) > 0 {
			port.InState = time.Since(detail.Steps[len(detail.Steps)-1].Began)
		}
		host.Ports = append(host.Ports, port)
	}
	return host.Examine(ctx)
}
