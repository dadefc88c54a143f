package log

import (
	"encoding/hex"
	"log/syslog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	macs   = "fa163e000002fa163e000001"
	addrs4 = "cb007101cb007102"
	addrs6 = "20010db800000000000000000000000120010db8000000000000000000000002"
)

// The texts are what os-ken prints for these frames, less the payloads and extension headers.
var frames = []struct {
	frame, ends string
	later       bool
}{
	{macs + "08004504003c00074000ff0603ac" + addrs4 + "9c4000160000000500000000a00204002fcf0000020405820402080a000000010000000201030307",
		"ethernet(dst='fa:16:3e:00:00:02',ethertype=2048,src='fa:16:3e:00:00:01'), ipv4(csum=940,dst='203.0.113.2',flags=2,header_length=5," +
			"identification=7,offset=0,option=None,proto=6,src='203.0.113.1',tos=4,total_length=60,ttl=255,version=4), tcp(ack=0,bits=2,csum=12239," +
			"dst_port=22,offset=10,option=[TCPOptionMaximumSegmentSize(kind=2,length=4,max_seg_size=1410), TCPOptionSACKPermitted(kind=4,length=2), " +
			"TCPOptionTimestamps(kind=8,length=10,ts_ecr=2,ts_val=1), TCPOptionNoOperation(kind=1,length=1), " +
			"TCPOptionWindowScale(kind=3,length=3,shift_cnt=7)],seq=5,src_port=40000,urgent=0,window_size=1024)", false},
	{macs + "08004504002100074000ff1103bc" + addrs4 + "0fa014b4000d1fa968656c6c6f", "udp(csum=8105,dst_port=5300,src_port=4000,total_length=13)", false},
	{macs + "08004504002100070001ff1103bc" + addrs4 + "0fa014b4000d1fa968656c6c6f", "ttl=255,version=4)", true},
	{macs + "08004504001f00074000ff0103ce" + addrs4 + "0800339a00010002616263", "icmp(code=0,csum=13210,data=echo(data=None,id=1,seq=2),type=8)", false},
	{macs + "08004504002000074000ff84034a" + addrs4 + "00010002000000033cf76a12", "sctp(chunks=[],csum=1022847506,dst_port=2,src_port=1,vtag=3)", false},
	{macs + "86dd60000000000b3aff" + addrs6 + "80005fdf00010002616263", "ipv6(dst='2001:db8::2',ext_hdrs=[],flow_label=0,hop_limit=255,nxt=58," +
		"payload_length=11,src='2001:db8::1',traffic_class=0,version=6), icmpv6(code=0,csum=24543,data=echo(data=None,id=1,seq=2),type_=128)", false},
	{macs + "86dd6000000000103cff" + addrs6 + "1100010400000000" + "0fa014b400080001", "udp(csum=1,dst_port=5300,src_port=4000,total_length=8)", false},
	{macs + "86dd6000000000102cff" + addrs6 + "1100000800000001" + "0fa014b400080001", "version=6)", true},
	// Neither a bad option nor a wrong length hides the ports.
	{macs + "08004604002000074000ff1103bc" + addrs4 + "07ff0000" + "0fa014b400080001", "udp(csum=1,dst_port=5300,src_port=4000,total_length=8)", false},
	{macs + "08004504000100074000ff1103bc" + addrs4 + "0fa014b400010001", "udp(csum=1,dst_port=5300,src_port=4000,total_length=1)", false},
	{macs + "86dd60000000001000ff" + addrs6 + "1100c2ff00000000" + "0fa014b400080001", "udp(csum=1,dst_port=5300,src_port=4000,total_length=8)", false},
	{macs + "08004504002800074000ff0603ac" + addrs4 + "9c4000160000000500000000f00204002fcf0000",
		"tcp(ack=0,bits=2,csum=12239,dst_port=22,offset=15,option=None,seq=5,src_port=40000,urgent=0,window_size=1024)", false},
	{macs + "8100200508060001080006040001fa163e000001cb007101ffffffffffffcb007102", "vlan(cfi=0,ethertype=2054,pcp=1,vid=5), arp(dst_ip='203.0.113.2'," +
		"dst_mac='ff:ff:ff:ff:ff:ff',hlen=6,hwtype=1,opcode=1,plen=4,proto=2048,src_ip='203.0.113.1',src_mac='fa:16:3e:00:00:01')", false},
}

func TestDescribe(t *testing.T) {
	for _, c := range frames {
		frame, _ := hex.DecodeString(c.frame)
		if got, later := describe(frame); !strings.HasSuffix(got, c.ends) || later != c.later {
			t.Errorf("got %s and %t,\nwant %s and %t", got, later, c.ends, c.later)
		}
	}
}

func FuzzDescribe(f *testing.F) {
	for _, c := range frames {
		frame, _ := hex.DecodeString(c.frame)
		for n := range len(frame) + 1 {
			f.Add(frame[:n])
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		testlab.BoundAllocations(t, len(frame))
		if text, _ := describe(frame); len(text) > 4096 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("got %q", text)
		}
	})
}

func TestIDsCannotForgeFields(t *testing.T) {
	got := event{action: drop, port: "a\naction=ACCEPT b", logs: []string{"x', 'y", "z"}, packet: "p"}.message()
	if want := `action=DROP project_id=None log_resource_ids=['x\x27,\x20\x27y', 'z'] vm_port=a\naction\x3dACCEPT\x20b pkt=p`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSyslogOrElseTheAgentsLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	logger, logged := test.NewNullLogger()
	out := &syslogOutput{fallback: logrus.NewEntry(logger), dial: func() (*syslog.Writer, error) {
		return syslog.Dial("unixgram", path, syslog.LOG_USER, "")
	}}
	defer out.close()
	_ = out.write(event{action: drop})
	daemon, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer daemon.Close()
	_ = out.write(event{action: accept})

	line := make([]byte, 1024)
	_ = daemon.SetDeadline(time.Now().Add(30 * time.Second))
	if n, _, err := daemon.ReadFrom(line); err != nil || !strings.Contains(string(line[:n]), "action=ACCEPT") {
		t.Errorf("syslog got %q, %v", line[:n], err)
	}
	if len(logged.Entries) != 1 || !strings.HasPrefix(logged.LastEntry().Message, "action=DROP") {
		t.Errorf("the agent's log got %v", logged.Entries)
	}
}
