package dispatch

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
)

const (
	maxDevices      = 1024
	maxSupplies     = 256 // of the host, and of each device
	maxAddressBytes = 253
	maxMemoryBytes  = 1 << 60
)

func checkInventory(inventory *wire.Inventory) error {
	switch {
	case proto.Size(inventory) > wire.MaxInventoryBytes:
		return fmt.Errorf("its inventory takes %d bytes, and the limit is %d", proto.Size(inventory), wire.MaxInventoryBytes)
	case len(inventory.GetDevices()) > maxDevices:
		return fmt.Errorf("it has %d devices, and the limit is %d", len(inventory.GetDevices()), maxDevices)
	case len(inventory.GetSupplies()) > maxSupplies:
		return fmt.Errorf("its host has %d supplies, and the limit is %d", len(inventory.GetSupplies()), maxSupplies)
	case len(inventory.GetAddress()) > maxAddressBytes || inventory.GetMemoryBytes() > maxMemoryBytes:
		return errors.New("its address or its memory is out of range")
	}
	seen := map[string]bool{}
	for _, d := range inventory.GetDevices() {
		if d.GetId() == "" {
			return errors.New("one of its devices has no id")
		} else if seen[d.GetId()] {
			return fmt.Errorf("two of its devices have the id %q", d.GetId())
		}
		if seen[d.GetId()] = true; len(d.GetSupplies()) > maxSupplies {
			return fmt.Errorf("its device %q has %d supplies, and the limit is %d", d.GetId(), len(d.GetSupplies()), maxSupplies)
		}
	}
	return nil
}
