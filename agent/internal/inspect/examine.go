package inspect

import (
	"context"
	"time"

	"github.com/l2agent/l2agent/agent/internal/inspect/doctor"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// Examine looks for the causes of outages, given the agent's whole status.
func (in *Inspector) Examine(ctx context.Context, status control.Status) control.Diagnosis {
	host := in.doctorsHost(ctx)
	host.Status = status
	for i, p := range host.Ports {
		if detail, _ := in.State.portDetail(p.ID); len(detail.Steps) > 0 {
			host.Ports[i].InState = time.Since(detail.Steps[len(detail.Steps)-1].Began)
		}
	}
	return host.Examine(ctx)
}

func (in *Inspector) doctorsHost(ctx context.Context) doctor.Host {
	host := doctor.Host{Config: in.Config, Switch: in.explainer(), Source: in.Source, Physical: in.physicalBridges(), Hiding: map[string][]flow.Flow{}}
	host.Links, host.LinksErr = in.links(ctx, in.DB.LinkStates)
	for _, br := range in.shownBridges() {
		host.Hiding[br.Name()] = br.Hiding()
	}
	for _, p := range in.Ports() {
		host.Ports = append(host.Ports, doctor.Port{Port: p, Binding: in.Source.Port(p.ID)})
	}
	return host
}
