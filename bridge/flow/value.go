package flow

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
)

var be = binary.BigEndian

// Value is the content of a field or a mask: a number of up to 128 bits.
type Value struct{ Hi, Lo uint64 }

// Uint returns n as a Value.
func Uint(n uint64) Value { return Value{Lo: n} }

// MACValue returns an Ethernet address as a Value.
func MACValue(mac [6]byte) Value {
	return Value{Lo: uint64(be.Uint16(mac[:]))<<32 | uint64(be.Uint32(mac[2:]))}
}

// AddrValue returns an IP address as a Value of 32 or 128 bits.
func AddrValue(addr netip.Addr) Value {
	b := addr.As16()
	if addr.Is4() {
		return Value{Lo: uint64(be.Uint32(b[12:]))}
	}
	return Value{be.Uint64(b[:]), be.Uint64(b[8:])}
}

// MAC returns the low 48 bits of v as an Ethernet address.
func (v Value) MAC() [6]byte {
	b := v.bytes()
	return [6]byte(b[10:])
}

// IPv4 returns the low 32 bits of v as an address.
func (v Value) IPv4() netip.Addr {
	b := v.bytes()
	return netip.AddrFrom4([4]byte(b[12:]))
}

// IPv6 returns v as an address.
func (v Value) IPv6() netip.Addr { return netip.AddrFrom16(v.bytes()) }

func (v Value) bytes() (b [16]byte) {
	be.PutUint64(b[:], v.Hi)
	be.PutUint64(b[8:], v.Lo)
	return b
}

func (v Value) isZero() bool        { return v.Hi|v.Lo == 0 }
func (v Value) and(w Value) Value   { return Value{v.Hi & w.Hi, v.Lo & w.Lo} }
func (v Value) or(w Value) Value    { return Value{v.Hi | w.Hi, v.Lo | w.Lo} }
func (v Value) clear(w Value) Value { return Value{v.Hi &^ w.Hi, v.Lo &^ w.Lo} }
func (v Value) within(w Value) bool { return v.clear(w).isZero() }

func (v Value) shl(n uint) Value {
	if n >= 64 {
		return Value{Hi: v.Lo << (n - 64)}
	}
	return Value{v.Hi<<n | v.Lo>>(64-n), v.Lo << n}
}

func (v Value) shr(n uint) Value {
	if n >= 64 {
		return Value{Lo: v.Hi >> (n - 64)}
	}
	return Value{v.Hi >> n, v.Lo>>n | v.Hi<<(64-n)}
}

// ones returns a Value with its low n bits set.
func ones(n uint) Value {
	if n >= 64 {
		return Value{1<<(n-64) - 1, ^uint64(0)}
	}
	return Value{Lo: 1<<n - 1}
}

// lowestRun locates the lowest run of set bits, cut at 64 bits, which is the
// most that one reg_load action carries. v must not be zero.
func (v Value) lowestRun() (offset, n uint) {
	offset = uint(bits.TrailingZeros64(v.Lo))
	if v.Lo == 0 {
		offset += uint(bits.TrailingZeros64(v.Hi))
	}
	return offset, uint(bits.TrailingZeros64(^v.shr(offset).Lo))
}

// appendValue appends v in size bytes, big-endian.
func appendValue(b []byte, v Value, size int) []byte {
	switch size {
	case 1:
		return append(b, byte(v.Lo))
	case 2:
		return be.AppendUint16(b, uint16(v.Lo))
	case 4:
		return be.AppendUint32(b, uint32(v.Lo))
	}
	all := v.bytes()
	return append(b, all[16-size:]...)
}

// readValue reads a big-endian number of up to 16 bytes.
func readValue(b []byte) (v Value) {
	for _, c := range b {
		v = Value{v.Hi<<8 | v.Lo>>56, v.Lo<<8 | uint64(c)}
	}
	return v
}
