package server

import (
	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/store"
)

// logIndex reads an attempt's log here, so that a caller on a slow link can ask for any part of it.
func (s *Server) logIndex(c *call) error {
	r, id, err := s.attempt(c)
	if err != nil {
		return err
	}
	index := &spool.Index{Every: 64 << 10}
	err = s.copyLog(c, r, id, false, &store.Counter{W: index})
	return c.reply(api.LogIndex{Size: index.Size, Offsets: append([]int64{0}, index.Offsets...)}, err)
}
