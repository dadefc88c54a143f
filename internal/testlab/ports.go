package testlab

import (
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"strconv"
)

// Plug adds a dummy port whose output is captured, and returns its ofport.
// ifaceID and mac become the external_ids that mark a guest's port; either may
// be empty. Any extra arguments continue the ovs-vsctl command
// "set Interface NAME", as in "ofport_request=7" or "--", "set", "Port", name, "tag=5".
func (s *Switch) Plug(bridge, name, ifaceID, mac string, extra ...string) int {
	s.t.Helper()
	s.Vsctl(append(s.PlugArgs(bridge, name, ifaceID, mac), extra...)...)
	return s.OFPort(name)
}

// PlugArgs returns Plug's arguments to ovs-vsctl. Join several to plug many ports at once.
func (s *Switch) PlugArgs(bridge, name, ifaceID, mac string) []string {
	args := []string{
		"--", "add-port", bridge, name,
		"--", "set", "Interface", name, "type=dummy", "options:tx_pcap=" + strconv.Quote(s.capture(name)),
	}
	if ifaceID != "" {
		args = append(args, "external_ids:iface-id="+strconv.Quote(ifaceID), "external_ids:iface-status=active")
	}
	if mac != "" {
		args = append(args, "external_ids:attached-mac="+strconv.Quote(mac))
	}
	return args
}

// Unplug removes a port.
func (s *Switch) Unplug(name string) {
	s.t.Helper()
	s.Vsctl("del-port", name)
}

// OFPort returns the OpenFlow number of an interface.
func (s *Switch) OFPort(name string) int {
	s.t.Helper()
	text := s.Vsctl("get", "Interface", name, "ofport")
	n, err := strconv.Atoi(text)
	if err != nil {
		s.t.Fatalf("interface %s has ofport %s", name, text)
	}
	return n
}

func (s *Switch) capture(port string) string { return s.Path(port + ".pcap") }

// Send makes a frame arrive on a dummy port, and returns once the switch has
// finished with it. The frame meets the flows as they are now, and whatever it
// causes on this switch's ports is there for Received at once: a frame that is
// missing then was dropped. Flow counters are up to date too. Only a packet-in
// may still be on its way.
func (s *Switch) Send(port string, frame []byte) {
	s.t.Helper()
	// Cached datapath flows follow the tables only after a while.
	s.Appctl("revalidator/purge")
	s.Inject(port, frame)
	s.Appctl("revalidator/purge")
}

// Inject is Send with the datapath's cache left as it is, so the frame may meet flows that are out of date.
func (s *Switch) Inject(port string, frame []byte) {
	s.t.Helper()
	s.Appctl("netdev-dummy/receive", port, hex.EncodeToString(frame))
	// One thread takes turns at forwarding and at accepting commands, so it
	// has forwarded the frame by the time it answers a new connection.
	s.Appctl("version")
}

// Received returns the frames that left through a port made by Plug since the
// last call for that port.
func (s *Switch) Received(port string) [][]byte {
	s.t.Helper()
	// The file is read as it grows, which a pcapgo.Reader cannot do: it cannot go back over half a record.
	const fileHeader, recordHeader, lengthAt = 24, 16, 8
	s.mu.Lock()
	defer s.mu.Unlock()
	file, err := os.Open(s.capture(port))
	if err != nil {
		s.t.Fatalf("port %s has no capture; was it made by Plug? %v", port, err)
	}
	defer func() { _ = file.Close() }()
	offset := max(s.read[port], fileHeader)
	data, err := io.ReadAll(io.NewSectionReader(file, offset, 1<<40))
	if err != nil {
		s.t.Fatalf("read the capture of %s: %v", port, err)
	}
	var frames [][]byte
	for len(data) >= recordHeader {
		end := recordHeader + int(binary.NativeEndian.Uint32(data[lengthAt:]))
		if end > len(data) {
			break // still being written
		}
		frames = append(frames, data[recordHeader:end:end])
		data, offset = data[end:], offset+int64(end)
	}
	s.read[port] = offset
	return frames
}
