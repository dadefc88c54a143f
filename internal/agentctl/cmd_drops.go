package agentctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// errEnough ends a watch at its --count.
var errEnough = errors.New("enough")

func (s *session) drops() *cobra.Command {
	var (
		port, pcap string
		count      uint
	)
	cmd := &cobra.Command{
		Use: "drops", Short: "Show dropped packets as they come, each with its reason", Args: cobra.NoArgs,
		Long: "Show the packets that security groups, port security and extensions drop, until interrupted. The switch sends up to 50 a second.\n" +
			"With --json, each packet is one line.",
		Example: "  agentctl drops\n  agentctl drops --port 192.0.2.11 --count 10 --pcap drops.pcapng",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			return s.watchDrops(ctx, c, port, pcap, count)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&port, "port", "", "only packets from or to this port: "+portSyntax)
	flags.StringVar(&pcap, "pcap", "", "also write them to this new `file` for Wireshark, with the reasons as comments")
	flags.UintVar(&count, "count", 0, "end after this many packets")
	s.completeFlags(cmd, portNames, "port")
	return cmd
}

func (s *session) watchDrops(limited context.Context, c *control.Client, port, pcap string, count uint) error {
	interrupted, stop := untilInterrupted(limited)
	defer stop()
	// --timeout holds until the watch has begun.
	ctx, giveUp := context.WithCancel(interrupted)
	defer giveUp()
	liftTimeout := context.AfterFunc(limited, giveUp)

	var file capture
	begin := func() error {
		liftTimeout()
		if err := file.create(pcap); err != nil {
			return err
		}
		s.remark("watching for dropped packets; Ctrl-C ends")
		return nil
	}
	var shown uint
	err := c.Drops(ctx, control.DropQuery{Port: port, Frames: pcap != ""}, begin, func(d control.Drop) error {
		if err := errors.Join(file.write(d), s.printDrop(d)); err != nil {
			return err
		}
		shown++
		if shown == count {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) || interrupted.Err() != nil {
		err = nil
	} else if ctx.Err() != nil {
		err = fmt.Errorf("the watch has not begun: %w", limited.Err())
	}
	return errors.Join(err, file.close())
}

func (s *session) printDrop(d control.Drop) error {
	d.Frame = nil
	if s.json {
		return printJSONLine(s.stdout, d)
	}
	p := s.printer()
	words := func(text string) string { return p.shorten(table.Printable(text)) }
	where := strings.TrimSpace(d.Port + " " + d.Direction)
	if where != "" {
		where = p.Paint(table.Bold, words(where)) + "  "
	}
	_, err := fmt.Fprintf(s.stdout, "%s  %s%s: %s\n", d.Time.Local().Format(time.TimeOnly+".000"), where, words(d.Packet), words(d.Reason))
	return err
}

// capture is a pcapng file. Until it is created, it takes nothing.
type capture struct {
	file   *os.File
	writer *pcapgo.NgWriter
}

// create makes a private file, as the packets are the tenants'.
func (c *capture) create(path string) (err error) {
	if path == "" {
		return nil
	}
	c.file, err = createPrivate(path)
	if err != nil {
		return err
	}
	c.writer, err = pcapgo.NewNgWriter(c.file, layers.LinkTypeEthernet)
	if err != nil {
		return err
	}
	return c.writer.Flush()
}

// write leaves the file whole after each packet, in case the program is killed.
func (c *capture) write(d control.Drop) error {
	if c.writer == nil {
		return nil
	}
	info := gopacket.CaptureInfo{Timestamp: d.Time, CaptureLength: len(d.Frame), Length: len(d.Frame)}
	if err := c.writer.WritePacketWithOptions(info, d.Frame, pcapgo.NgPacketOptions{Comments: []string{d.Reason}}); err != nil {
		return err
	}
	return c.writer.Flush()
}

func (c *capture) close() error {
	if c.file == nil {
		return nil
	}
	return c.file.Close()
}
