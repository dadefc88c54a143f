package neutron

import (
	"encoding/json"

	"github.com/l2agent/l2agent/rpc/resource"
)

// hintsSince is the minor version with which Port gained hints.
const hintsSince = 8

// decodeHints returns nil for a version of Port that has no hints. Like Neutron's own agent, it takes a hint
// that it does not know for none.
func decodeHints(port object[wirePort]) *resource.Hints {
	minor, _ := minorOf(port.Version)
	if minor < hintsSince {
		return nil
	}
	var hints struct {
		OVS struct {
			OtherConfig struct {
				TxSteering string `json:"tx-steering"`
			} `json:"other_config"`
		} `json:"openvswitch"`
	}
	decodeDict(port.Data.Hints.Data.Hints, &hints)
	steering := hints.OVS.OtherConfig.TxSteering
	if steering != "hash" && steering != "thread" {
		steering = ""
	}
	return &resource.Hints{TxSteering: steering}
}

// decodeDict reads what it can of a free-form JSON object, which is usually within a string.
func decodeDict[T any](raw json.RawMessage, into *T) {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		raw = []byte(text)
	}
	_ = json.Unmarshal(raw, into) // it may hold anything, or be empty
}
