package standalone_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// probe is an extension that logs its calls, and misbehaves when a file in the switch's folder says so.
// The file is called NAME.CALLBACK or NAME.CALLBACK.PORT. It writes flows in the style of Neutron's
// extensions: delete everything, then add.
type probe struct {
	name string
	api  *extensions.API
	br   *bridge.Bridge
}

var (
	_ extensions.APIConsumer     = (*probe)(nil)
	_ extensions.SyncReporter    = (*probe)(nil)
	_ extensions.Runner          = (*probe)(nil)
	_ extensions.ConflictHandler = (*probe)(nil)
)

func probeNamed(name string) extensions.Definition {
	return func() extensions.Extension { return &probe{name: name} }
}

func (p *probe) Name() string { return p.name }

func (p *probe) order(call string) string {
	content, _ := os.ReadFile(filepath.Join(os.Getenv("OVS_RUNDIR"), p.name+"."+call))
	return string(content)
}

func (p *probe) obey(ctx context.Context, call string) error {
	switch p.order(call) {
	case "error":
		return errors.New("told to fail")
	case "panic":
		panic("told to panic")
	case "exit":
		runtime.Goexit()
	case "bad flow":
		return p.br.AddFlow(ctx, flow.Text("priority=1,table=250,actions=meter:404"))
	case "hang":
		for p.order(call) == "hang" {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return nil
}

func (p *probe) ConsumeAPI(api *extensions.API) {
	p.api, p.br = api, api.RequestIntBr()
	_, err := api.RequestTunBr()
	api.Log().WithField("tunnel_bridge", err).Info("probe ConsumeAPI")
}

func (p *probe) Initialize(ctx context.Context) error {
	p.api.Log().Info("probe Initialize")
	own := flow.Text(fmt.Sprintf("table=250,priority=%d,actions=drop", 100+len(p.name)))
	return errors.Join(p.br.DeleteFlows(ctx, nil), p.br.AddFlow(ctx, own, flow.Text(p.order("flows"))), p.obey(ctx, "Initialize"))
}

func (p *probe) HandlePort(ctx context.Context, port extensions.Port) error {
	p.logPort("probe HandlePort", port)
	own := flow.Text(fmt.Sprintf("priority=%d,in_port=%d,tcp,tp_dst=%d,actions=drop", 300, port.OFPort, 1000+len(p.name)))
	return errors.Join(p.br.DeleteFlows(ctx, nil), p.br.AddFlow(ctx, own), p.obey(ctx, "HandlePort."+port.ID))
}

func (p *probe) DeletePort(ctx context.Context, port extensions.Port) error {
	p.logPort("probe DeletePort", port)
	return p.obey(ctx, "DeletePort."+port.ID)
}

func (p *probe) logPort(message string, port extensions.Port) {
	p.api.Log().WithFields(logrus.Fields{"port": port.ID, "ofport": port.OFPort, "owner": port.DeviceOwner, "vlan": port.LocalVLAN}).Info(message)
}

func (p *probe) Synced() bool { return p.order("Synced") != "no" }

func (p *probe) Run(ctx context.Context) error {
	if err := p.obey(ctx, "Run"); err != nil {
		return err
	}
	p.api.Log().Info("probe Run")
	<-ctx.Done()
	p.api.Log().Info("probe Run ends")
	return nil
}

func (p *probe) HandleConflict(_ context.Context, c bridge.Conflict) {
	p.api.Log().WithFields(logrus.Fields{"loser": c.Loser, "winner": c.Winner}).Info("probe HandleConflict")
}
