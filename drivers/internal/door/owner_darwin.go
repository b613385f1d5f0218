package door

import (
	"errors"
	"net/netip"
)

func owner(_, _ netip.AddrPort) (uid int, err error) {
	return 0, errors.New("macOS does not say whose socket it is")
}
