package openflow

import (
	"context"
	"fmt"
)

const (
	typeSetConfig = 9
	typePacketOut = 13
	packetOutSize = 24

	subtypePacketInFormat = 16
	subtypeControllerID   = 20
	subtypePacketIn2      = 30
)

// PacketIn is a packet that a controller action has sent. Its slices are valid only in the callback.
type PacketIn struct {
	// Cookie is that of the flow with the action.
	Cookie uint64
	// Metadata is OXM TLVs: the ingress port, registers, and the like.
	Frame, Metadata, UserData []byte
}

// ReceivePackets has Handlers.PacketIn called for the packets of controller actions with this id, and no others.
func (c *Conn) ReceivePackets(ctx context.Context, controllerID uint16) error {
	const withUserData, wholePacket = 2, 0xffff
	err := c.request(ctx, func(xid uint32) []byte {
		b := be.AppendUint64(appendNicira(nil, subtypeControllerID, 8, xid), uint64(controllerID))
		b = be.AppendUint32(appendNicira(b, subtypePacketInFormat, 4, xid), withUserData)
		// A management socket gets no packets until it has been given a length for them.
		return be.AppendUint32(appendHeader(b, typeSetConfig, headerSize+4, xid), wholePacket)
	})
	if err != nil {
		return fmt.Errorf("ask for packets: %w", err)
	}
	return nil
}

// CheckPacket refuses a frame that SendPacket cannot fit in a message.
func CheckPacket(frame, actions []byte) error {
	if size := packetOutSize + len(actions) + len(frame); size > maxMessage {
		return fmt.Errorf("send a packet: it takes %d bytes with its actions, and a message holds %d", size, maxMessage)
	}
	return nil
}

// SendPacket applies actions to a frame, as if it had come in from the controller.
func (c *Conn) SendPacket(ctx context.Context, frame, actions []byte) error {
	const fromController = 0xfffffffd
	if err := CheckPacket(frame, actions); err != nil {
		return err
	}
	size := packetOutSize + len(actions) + len(frame)
	err := c.request(ctx, func(xid uint32) []byte {
		b := be.AppendUint32(be.AppendUint32(appendHeader(nil, typePacketOut, size, xid), anyID), fromController)
		b = append(be.AppendUint16(b, uint16(len(actions))), zeros[:6]...)
		return append(append(b, actions...), frame...)
	})
	if err != nil {
		return fmt.Errorf("send a packet: %w", err)
	}
	return nil
}

func (c *Conn) handleExperimenter(msg []byte) error {
	const start, frame, cookie, metadata, userData = 16, 0, 4, 6, 7
	if len(msg) < start || be.Uint32(msg[8:]) != nicira || be.Uint32(msg[12:]) != subtypePacketIn2 || c.handlers.PacketIn == nil {
		return nil
	}
	var p PacketIn
	for rest := msg[start:]; len(rest) >= 4; {
		n := int(be.Uint16(rest[2:]))
		if n < 4 || n > len(rest) {
			return malformed("packet-in")
		}
		switch kind, value := be.Uint16(rest), rest[4:n:n]; {
		case kind == frame:
			p.Frame = value
		case kind == cookie && len(value) == 12:
			p.Cookie = be.Uint64(value[4:])
		case kind == metadata:
			p.Metadata = value
		case kind == userData:
			p.UserData = value
		}
		rest = rest[min(padded(n), len(rest)):]
	}
	c.handlers.PacketIn(p)
	return nil
}
