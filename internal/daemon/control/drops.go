package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
)

const routeDrops = "/v1/drops"

// DropQuery asks for dropped packets as they come.
type DropQuery struct {
	// Port is named as in a FlowQuery. It is empty for all.
	Port string `json:"port,omitempty"`
	// Frames asks for the packets' bytes.
	Frames bool `json:"frames,omitempty"`
}

// Drop is a packet that a flow of the integration bridge has dropped.
type Drop struct {
	Time time.Time `json:"time"`
	// Port is the one whose filter dropped it, or else that sent it. Direction is "ingress" or "egress", as its guest sees it.
	Port      string `json:"port,omitempty"`
	Direction string `json:"direction,omitempty"`
	// Packet describes it in words.
	Packet string `json:"packet"`
	Reason string `json:"reason"`
	Owner  string `json:"owner"`
	Table  int    `json:"table"`
	Length int    `json:"length"`
	Frame  []byte `json:"frame,omitempty"`
}

// serveDrops sends the head of its answer once the switch is watching, and then a line for each packet.
func serveDrops(d Debugger) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		drops, err := withQuery(d.Drops)(r)
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/jsonl")
		stream := http.NewResponseController(w)
		err = stream.Flush()
		for err == nil {
			drop, open := <-drops
			if !open {
				return
			}
			err = errors.Join(json.NewEncoder(w).Encode(drop), stream.Flush())
		}
	}
}

// Drops calls begun once the switch is watching, and then each for every packet, until that or the agent fails or ctx ends.
func (c *Client) Drops(ctx context.Context, q DropQuery, begun func() error, each func(Drop) error) error {
	query, err := json.Marshal(q)
	if err != nil {
		return err
	}
	var callersErr error
	err = c.do(ctx, http.MethodPost, routeDrops, query, func(body io.Reader) error {
		decoder := json.NewDecoder(body)
		for callersErr = begun(); callersErr == nil; {
			var drop Drop
			if err := decoder.Decode(&drop); err != nil {
				return errors.New("the agent has stopped")
			}
			callersErr = each(drop)
		}
		return callersErr
	})
	if callersErr != nil {
		return callersErr
	}
	return err
}
