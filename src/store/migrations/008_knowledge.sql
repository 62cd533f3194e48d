-- What each session's conversation has been told, and what it will know after the open turn.
ALTER TABLE chat_sessions ADD COLUMN knowledge TEXT;
ALTER TABLE chat_sessions ADD COLUMN open_knowledge TEXT;

-- A conversation from before has seen the messages that were sent to it.
UPDATE chat_sessions SET knowledge = json_object('messages', json((
  SELECT json_group_array(json_object('id', message_id) ORDER BY number) FROM chat_turns
  WHERE session_id = chat_sessions.id AND message_id IS NOT chat_sessions.open_message
)));
UPDATE chat_sessions
SET open_knowledge = json_insert(knowledge, '$.messages[#]', json_object('id', open_message))
WHERE open_message IS NOT NULL;
