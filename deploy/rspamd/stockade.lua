-- Asks Stockade about each message, and tells it what a milter's copy of a message lacks:
-- the client, the envelope, and rspamd's own results for SPF, DKIM and DMARC.
local host, port = '127.0.0.1', 783
local authserv_id = 'mx.example.com'  -- as in stockade.toml

local logger = require 'rspamd_logger'
local mime = require 'lua_mime'
local tcp = require 'rspamd_tcp'

-- The sender chose most of these texts, so none may hold a space, a quote or a parenthesis.
local function plain(text)
  return (tostring(text or ''):gsub('[^%w\128-\255.:@+=_%[%]-]', '?'))
end

local function first(addresses)
  return addresses and addresses[1] or {}
end

local function results(task)
  local found = {}
  local sender = plain(first(task:get_from('smtp')).domain)
  local author = plain(first(task:get_from('mime')).domain)
  if task:has_symbol('R_SPF_ALLOW') and sender ~= '' then
    table.insert(found, 'spf=pass smtp.mailfrom=' .. sender)
  end
  for _, signature in ipairs(task:get_dkim_results() or {}) do
    if signature.result == 'allow' then
      table.insert(found, 'dkim=pass header.d=' .. plain(signature.domain))
    end
  end
  local outcomes = { ALLOW = 'pass', REJECT = 'fail', QUARANTINE = 'fail', SOFTFAIL = 'fail' }
  for symbol, outcome in pairs(outcomes) do
    if task:has_symbol('DMARC_POLICY_' .. symbol) then
      table.insert(found, 'dmarc=' .. outcome .. ' header.from=' .. author)
    end
  end
  return authserv_id .. '; ' .. (found[1] and table.concat(found, ';\n\t') or 'none')
end

local function received(task)
  local address = task:get_from_ip()
  return string.format('from %s (%s [%s]) by %s with %s; %s',
    plain(task:get_helo() or 'unknown'), plain(task:get_hostname() or 'unknown'),
    address and address:is_valid() and address:to_string() or '127.0.0.1', authserv_id,
    task:get_user() and 'ESMTPA' or 'ESMTP', os.date('!%d %b %Y %H:%M:%S +0000'))
end

-- Only what is certain, which scores 100 or more, may carry a message to rspamd's level for rejecting it.
local function points(task, score)
  local so_far = task:get_metric_score()[1]
  local room = (rspamd_config:get_metric_action('reject') or math.huge) - so_far - 0.1
  return score >= 100 and score or math.max(math.min(score, room), 0)
end

local function ask(task)
  local checked = results(task)
  local recipients = task:get_recipients('smtp') or {}
  local user = #recipients == 1 and plain(recipients[1].addr) or 'nobody'
  local top = string.format('Return-Path: <%s>\nAuthentication-Results: %s\nReceived: %s\n',
    plain(first(task:get_from('smtp')).addr), checked, received(task))
  local content = task:get_content()
  local request = string.format('REPORT SPAMC/1.5\r\nUser: %s\r\nContent-length: %d\r\n\r\n',
    user, #top + #content)

  local function answered(failure, data)
    local reply = tostring(data or '')
    local verdict, score = reply:match('^SPAMD/%S+ 0 .-\nSpam: (%a+) ; (%S+) /')
    if not verdict then
      logger.errx(task, 'no verdict from Stockade: %s', failure or reply:match('[^\r\n]*'))
      task:insert_result('STOCKADE_FAIL', 0.0)
    elseif verdict == 'True' then
      local tests = {}
      for test in reply:gmatch('\n([A-Z_]+): ') do
        table.insert(tests, test)
      end
      task:insert_result('STOCKADE', points(task, tonumber(score)), tests)
    end
    local warning = reply:match('\nX%-Spam%-Warning: ([^\r\n]+)')
    mime.modify_headers(task, {
      remove = { ['X-Spam-Warning'] = 0 },
      add = {
        ['Authentication-Results'] = { order = 0, value = checked },
        ['X-Spam-Warning'] = warning and { order = 0, value = warning },
      },
    })
  end

  tcp.request({ task = task, host = host, port = port, timeout = 35,
    data = { request, top, content }, callback = answered })
end

local id = rspamd_config:register_symbol({ name = 'STOCKADE', type = 'postfilter', score = 1.0, callback = ask })
rspamd_config:register_symbol({ name = 'STOCKADE_FAIL', type = 'virtual', parent = id, score = 0.0 })
