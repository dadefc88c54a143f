package taas

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
)

// cast is the arguments of any of the server's casts. Each goes to all hosts, and names the one that it is for.
type cast struct {
	Host    string   `json:"host"`
	Service *message `json:"tap_service_msg,omitempty"`
	Flow    *message `json:"tap_flow_msg,omitempty"`
	Mirror  *message `json:"tap_mirror_msg,omitempty"`
}

type message struct {
	Number      flow.VLAN   `json:"taas_id,omitzero"`
	Port        wirePort    `json:"port"`
	ServicePort wirePort    `json:"tap_service_port,omitzero"`
	Service     wireService `json:"tap_service,omitzero"`
	Flow        wireFlow    `json:"tap_flow,omitzero"`
	Mirror      wireMirror  `json:"tap_mirror,omitzero"`
}

type wirePort struct {
	ID       string `json:"id"`
	Host     string `json:"binding:host_id"`
	VNICType string `json:"binding:vnic_type"`
}

type wireService struct {
	ID string `json:"id"`
}

type wireFlow struct {
	ID        string `json:"id"`
	Direction string `json:"direction"`
}

type wireMirror struct {
	ID     string `json:"id"`
	Remote string `json:"remote_ip"`
	Type   string `json:"mirror_type"`
	// Directions has numbers, which may come as strings.
	Directions map[string]json.Number `json:"directions"`
}

// onSwitch is false for a port of the SR-IOV agent's.
func (p wirePort) onSwitch() bool { return p.VNICType == "" || p.VNICType == "normal" }

func checkNumber(number flow.VLAN) error {
	if number < 1 || number > 4094 {
		return fmt.Errorf("its taas_id is %d; keep the server's [taas] vlan_range within 1 to 4094", number)
	}
	return nil
}

func checkDirection(direction string) error {
	if direction != in && direction != out && direction != both {
		return fmt.Errorf("direction %.20q is not IN, OUT or BOTH", direction)
	}
	return nil
}

func (m *message) service() (service, error) {
	return service{PortID: m.Port.ID, Number: m.Number}, checkNumber(m.Number)
}

func (m *message) tapFlow() (tapFlow, error) {
	f := tapFlow{PortID: m.Port.ID, Direction: m.Flow.Direction, Number: m.Number, ServiceHost: m.ServicePort.Host}
	return f, errors.Join(checkNumber(f.Number), checkDirection(f.Direction))
}

func (m *message) tapMirror() (tapMirror, error) {
	remote, err := netip.ParseAddr(m.Mirror.Remote)
	faults := []error{err}
	mirror := tapMirror{PortID: m.Port.ID, Remote: remote, ERSPAN: strings.HasPrefix(m.Mirror.Type, "erspan"), Keys: map[string]uint32{}}
	for direction, text := range m.Mirror.Directions {
		key, err := strconv.ParseUint(text.String(), 10, 32)
		faults = append(faults, err, checkDirection(direction))
		mirror.Keys[direction] = uint32(key)
	}
	return mirror, errors.Join(faults...)
}
