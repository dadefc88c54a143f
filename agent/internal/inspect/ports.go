package inspect

import (
	"context"
	"errors"
	"fmt"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// Ports lists the ports by id. It asks no one, so their names, instances, projects and links are missing.
func (in *Inspector) Ports() []control.Port {
	return in.State.sortedPorts()
}

// DescribePorts is Ports with nothing missing.
func (in *Inspector) DescribePorts() []control.Port {
	ports := in.Ports()
	links, _ := in.links(context.Background(), in.DB.Links) // The ports are worth showing without them.
	for i := range ports {
		in.describe(&ports[i], links)
	}
	return ports
}

func (in *Inspector) describe(p *control.Port, links vswitch.Links) {
	label := in.label(p.ID)
	p.Name = label.Name
	p.Project = label.ProjectID
	p.DeviceID = in.Source.Port(p.ID).Port.DeviceID
	if l, found := links.One(p.Interface); found {
		p.Link = &control.Link{
			State: l.State, MTU: l.MTU, RxPackets: l.RxPackets, TxPackets: l.TxPackets, RxBytes: l.RxBytes, TxBytes: l.TxBytes,
			RxDropped: l.RxDropped, TxDropped: l.TxDropped,
		}
	}
}

func (in *Inspector) label(portID string) source.Label {
	if labeller, ok := in.Source.(source.Labeller); ok {
		return labeller.Label(portID)
	}
	return source.Label{}
}

func (in *Inspector) aliases(portID string) flowdump.Aliases {
	b := in.Source.Port(portID)
	all := flowdump.Aliases{Name: in.label(portID).Name, Instance: b.Port.DeviceID}
	if b.State != source.Bound {
		return all
	}
	all.Addresses = []string{b.Port.MAC.String(), pipeline.LinkLocal(b.Port.MAC).String()}
	for _, ip := range b.Port.FixedIPs {
		all.Addresses = append(all.Addresses, ip.Addr.String())
	}
	for _, pair := range b.Port.AllowedAddressPairs {
		all.Addresses = append(all.Addresses, pair.MAC.String())
		if pair.Prefix.IsSingleIP() {
			all.Addresses = append(all.Addresses, pair.Prefix.Addr().String())
		}
	}
	return all
}

// Port describes one port.
func (in *Inspector) Port(name string) (control.PortDetail, error) {
	id, err := in.findPortID(name)
	if err != nil {
		return control.PortDetail{}, err
	}
	detail, _ := in.State.portDetail(id)
	links, _ := in.links(context.Background(), in.DB.Links, detail.Interface) // The port is worth showing without it.
	in.describe(&detail.Port, links)
	if b := in.Source.Port(detail.ID); b.State == source.Bound {
		detail.DeviceOwner, detail.Filtered = b.Port.DeviceOwner, pipeline.Filtered(b.Port)
		for _, ip := range b.Port.FixedIPs {
			detail.Addresses = append(detail.Addresses, control.FixedIP{Addr: ip.Addr, SubnetID: ip.SubnetID})
		}
		for _, pair := range b.Port.AllowedAddressPairs {
			detail.AddressPairs = append(detail.AddressPairs, control.AddressPair{Prefix: pair.Prefix, MAC: pair.MAC.String()})
		}
		for _, id := range b.Port.SecurityGroups {
			group, _ := in.Source.SecurityGroup(id)
			detail.SecurityGroups = append(detail.SecurityGroups, control.Group{ID: id, Name: group.Name})
		}
	}
	return detail, nil
}

// findPortID takes any of the names of a port that is plugged in.
func (in *Inspector) findPortID(name string) (string, error) {
	if name == "" {
		return "", errors.New("the port's name is empty")
	}
	if in.State.Port(name).ID != "" {
		return name, nil
	}
	row, err := in.explainer().FindPort(name, in.Bridges.Int.Name())
	if err != nil {
		return "", err
	}
	id := row.ExternalIDs[pipeline.PortIDKey]
	if in.State.Port(id).ID == "" {
		return "", fmt.Errorf("interface %s on %s is no port of this agent: that takes an external_ids:%s, on %s",
			row.Name, row.Bridge, pipeline.PortIDKey, in.Bridges.Int.Name())
	}
	return id, nil
}
